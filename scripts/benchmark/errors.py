"""The two ways in which a measurement does not happen."""


class BenchError(Exception):
    """Something failed. The message names it and is shown as it is."""


class UnavailableError(BenchError):
    """The machines lack what a measurement needs. It is left out, with this reason."""
