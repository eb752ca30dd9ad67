"""Errors that the user can put right, and the helpers that word them."""

import difflib
from collections.abc import Iterable
from typing import SupportsIndex


class JointModelError(ValueError):
    """Something that the user gave cannot be used. The message says what, where and what to do."""


class SpecError(JointModelError):
    """The spec is wrong."""


class TermError(SpecError):
    """A term is wrong. Whoever knows where it stands in the spec adds that to the message."""


class DataError(JointModelError):
    """The data cannot be used as the spec describes them."""


class PluginError(JointModelError):
    """A component cannot be found, loaded or registered."""


class StorageError(JointModelError):
    """A fit cannot be saved to, or read from, the folder given."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """`a, b, c and 7 more`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name or, where none is near, lists them."""
    by_lower = {option.lower(): option for option in valid}
    close = difflib.get_close_matches(str(name).lower()[:200], by_lower, n=1)
    if close:
        return f"Did you mean '{by_lower[close[0]]}'?"
    return f"Choose from: {listing(by_lower.values(), 30)}." if by_lower else "There is none to choose from."


def counted(number: SupportsIndex, noun: str) -> str:
    """`1 row`, `1,356 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def raise_all(kind: type[JointModelError], problems: Iterable[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    unique = list(dict.fromkeys(problems))
    if len(unique) > 1:
        raise kind("\n  ".join([f"{len(unique):,} problems:", *unique[:50]]))
    if unique:
        raise kind(unique[0])


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal shows them and does not obey them."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
