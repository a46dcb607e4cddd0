"""Passes that stay within one dialect."""
