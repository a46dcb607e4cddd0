"""The exceptions that clathe raises."""


class Error(Exception):
    """Base of every error that a user can cause."""


class UnsupportedError(Error):
    """A legal model that cannot be compiled."""
