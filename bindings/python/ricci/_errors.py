"""The exceptions. Each also derives from the built-in that fits."""

import difflib
from collections.abc import Iterable, Sequence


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


class RankError(Error, RuntimeError):
    """One of several processes failed, or they differ. All of them raise it."""


def from_status(status: int, message: str) -> Error:
    kinds = (
        FormulaError,
        ArgumentError,
        BoundsError,
        OutOfMemoryError,
        DeviceError,
        FileError,
        Error,
        RankError,
        Error,
    )
    return kinds[status - 1](message)


def reject_unknown(kind: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1) or [
                k for k in known if k.lower() == str(name).lower()
            ]
            hint = f" Did you mean '{close[0]}'?" if close else ""
            raise ArgumentError(f"there is no {kind} '{name}'; the {kind}s are {', '.join(known)}.{hint}")


def missing_inputs(names: Sequence[str], remark: str = "") -> ArgumentError:
    hint = "; the constant is written pi" if "π" in names else ""
    return ArgumentError(f"no value was given for {', '.join(map(repr, names))}{remark}{hint}")
