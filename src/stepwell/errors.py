"""Every error that stepwell raises on purpose. A message is one line: the cause, then what to try."""

from typing import Literal


class StepwellError(Exception):
    """The base of all errors below."""


class ConfigError(StepwellError, ValueError):
    """An argument or setting cannot be used."""


class InputError(StepwellError):
    """A file or a value given to the session cannot be read."""


class NotFound(StepwellError, LookupError):
    """No such session, checkpoint, variable or file."""


class SessionBusy(StepwellError):
    """The session is already working, in this process or in another."""


class NoAnswer(StepwellError):
    """The value of a turn was asked for, and the turn did not finish."""


class StoreError(StepwellError):
    """The store cannot be opened, read or written."""


class ChunkError(StoreError):
    """A chunk is missing or damaged."""


class WorkerError(StepwellError):
    """The worker cannot start, or cannot do what the host asked."""


class ConfinementError(WorkerError):
    """The kernel does not confine the worker."""


class TransferError(StepwellError, TypeError):
    """A value cannot cross between host and worker."""


class ToolError(StepwellError):
    """Raised by a tool to fail with exactly this message."""


Fault = Literal["unavailable", "auth", "quota", "overflow", "request", "refusal", "empty"]


class ModelError(StepwellError):
    """A model gave no usable reply. Only the fault `unavailable` is worth a retry."""

    def __init__(self, message: str, fault: Fault = "request", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault: Fault = fault
        self.retry_after = retry_after
