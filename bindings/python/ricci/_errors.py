"""The exceptions. Each also derives from the built-in that fits."""


class Error(Exception):
    """The base of all that Ricci raises."""


class FormulaError(Error, ValueError):
    """The text is not a formula, or is past a limit."""


class ArgumentError(Error, ValueError, TypeError):
    """Arrays or options do not fit the formula."""


class BoundsError(Error, IndexError, ValueError):
    """A subscript is outside its axis."""


class OutOfMemoryError(Error, MemoryError):
    """A result or the workspace does not fit."""


class DeviceError(Error, RuntimeError):
    """There is no such device, or its compiler or driver failed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


def from_status(status: int, message: str) -> Error:
    kinds = (FormulaError, ArgumentError, BoundsError, OutOfMemoryError, DeviceError, FileError)
    return kinds[status - 1](message)
