"""The one error that the command line turns into a message."""


class BenchError(Exception):
    """Something that the user can put right, described for them."""
