"""The error that every layer may raise of a cluster."""


class BackendError(RuntimeError):
    """A backend could not start or finish a job. The message names the cause."""
