"""The ways in which a benchmark fails."""


class BenchError(Exception):
    """There is no figure to report. The message is for the user."""


class WrongAnswer(BenchError):
    """Two ways of matching the same event disagree."""
