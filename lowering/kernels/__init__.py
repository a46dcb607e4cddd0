"""Generators that build the kernel bodies of each implementation."""
