"""The errors that end a matcher or pipeline benchmark without a result."""


class BenchError(Exception):
    """The benchmark could not be completed. The message is shown to the user."""


class WrongAnswer(BenchError):
    """Two implementations gave different results for the same input."""
