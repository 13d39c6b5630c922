"""The one error that the command reports as a message instead of a traceback."""


class InputError(Exception):
    """Something the user can mend. The text names the cause and the mend."""
