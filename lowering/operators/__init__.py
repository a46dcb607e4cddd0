"""Operators that several formats have, each written once as a function over the builder."""
