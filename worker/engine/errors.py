class InputError(Exception):
    """Something that the user brought cannot be used. The message gives cause and remedy, and may name people."""


class PausedError(Exception):
    """Raised by a `Progress` to stop work that will be taken up again. Training saves its place first."""


class DivergedError(Exception):
    """Training reached a loss or weight that is not a number."""
