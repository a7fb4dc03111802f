"""The errors of a job that cannot be answered."""


class BackendError(RuntimeError):
    """A backend could not start or finish a job. The message names the cause."""


class CoverageError(RuntimeError):
    """Training rows were missed or counted twice, so there is no answer to give."""
