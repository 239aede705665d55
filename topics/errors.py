"""Errors that are the user's to fix."""


class InputError(ValueError):
    """Input, a setting or a service that cannot be used. A command prints it as one line and exits with 2."""
