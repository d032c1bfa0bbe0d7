"""Durations, as users write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

from ._native import HorizonError

if TYPE_CHECKING:
    import numpy as np

Offset: TypeAlias = "str | int | timedelta | np.timedelta64"

SECOND = 10**9
DAY = 86_400 * SECOND

# NumPy's name for each unit, from the coarsest, with its nanoseconds and its spellings.
_UNITS = {
    "D": (DAY, "d D day days"),
    "h": (3600 * SECOND, "h H hour hours"),
    "m": (60 * SECOND, "m min minute minutes"),
    "s": (SECOND, "s S sec second seconds"),
    "ms": (10**6, "ms millisecond milliseconds"),
    "us": (10**3, "us µs U microsecond microseconds"),
    "ns": (1, "ns n nanosecond nanoseconds"),
}
_SPELLINGS = {word: size for size, words in _UNITS.values() for word in words.split()}
_PART = r"\s*(\d+(?:\.\d+)?)\s*([^\W\d]+)"


def nanoseconds(offset: Offset) -> int:
    """A duration, exactly."""
    if hasattr(offset, "to_timedelta64"):
        offset = offset.to_timedelta64()
    if isinstance(offset, str):
        length = _parse(offset)
    elif isinstance(offset, timedelta):
        length = offset // timedelta(microseconds=1) * 1000
    elif is_numpy_duration(offset):
        length = _from_numpy(offset)  # type: ignore[arg-type]
    elif offset == 0:
        length = 0
    else:
        raise HorizonError(f"{offset!r} has no unit; write a duration such as '500ms' or '5s'")
    if abs(length) >= 2**63:
        raise HorizonError(f"{offset!r} is too long; a duration must be under 292 years")
    return length


def steps(offset: Offset) -> int:
    """An offset along an integer time column, which has a scale of its own."""
    if not isinstance(offset, Integral) or is_numpy_duration(offset):
        raise HorizonError(
            f"the time column is an integer, so {offset!r} must be one too; or make the column a "
            "timestamp"
        )
    if abs(int(offset)) >= 2**63:
        raise HorizonError(f"{offset} does not fit 64 bits")
    return int(offset)


def is_numpy_duration(offset: object) -> bool:
    return getattr(getattr(offset, "dtype", None), "kind", None) == "m"


def grid(offsets: Offset | Iterable[Offset], integer: bool = False) -> list[int]:
    """The distinct offsets in rising order, in nanoseconds or an integer column's scale."""
    several = offsets if isinstance(offsets, Iterable) and not isinstance(offsets, str) else None
    given = [offsets] if several is None else several
    read = steps if integer else nanoseconds
    lengths = sorted({read(offset) for offset in given})  # type: ignore[arg-type]
    if not lengths:
        raise HorizonError("there are no offsets; give at least one, such as ['0s', '1s']")
    return lengths


def _parse(text: str) -> int:
    body = text.strip()
    sign = -1 if body.startswith("-") else 1
    body = body[1:] if body.startswith(("-", "+")) else body
    if body == "0":
        return 0
    parts = re.findall(_PART, body) if re.fullmatch(f"(?:{_PART})+", body) else []
    if any(unit == "T" for _, unit in parts):
        raise HorizonError(
            f"the T of {text!r} is milliseconds in SQL and minutes in pandas; write ms or min"
        )
    if not parts or any(unit not in _SPELLINGS for _, unit in parts):
        raise HorizonError(
            f"{text!r} is not a duration; write a number and one of ns, us, ms, s, m, h or d"
        )
    length = sum(Decimal(number) * _SPELLINGS[unit] for number, unit in parts)
    if length != int(length):
        raise HorizonError(f"{text!r} is not a whole number of nanoseconds")
    return sign * int(length)


def _from_numpy(offset: np.timedelta64) -> int:
    import numpy as np

    unit, multiple = np.datetime_data(offset.dtype)
    size = 7 * DAY if unit == "W" else _UNITS.get(unit, (0,))[0]
    if np.isnat(offset) or not (size or offset == 0):
        raise HorizonError(f"{offset!r} is not a fixed length of time; use a unit from ns to days")
    return int(offset.astype("int64")) * multiple * size


def _coarsest(length: int) -> tuple[int, str]:
    return next((length // size, u) for u, (size, _) in _UNITS.items() if length % size == 0)


def label(length: int) -> str:
    """Nanoseconds as a person would write them."""
    if length == 0:
        return "0"
    unit, (size, _) = next(item for item in _UNITS.items() if item[1][0] <= abs(length))
    return f"{length / size:.3g}{unit.lower()}"


def log_offsets(start: Offset, stop: Offset, n: int) -> list[np.timedelta64]:
    """Up to `n` offsets from `start` to `stop`, evenly spaced on a log scale.

    Those in between are rounded to two digits, and repeats are dropped. The ends must have one
    sign. For both sides of a trade, write `[-x for x in grid] + [0] + grid`.
    """
    import numpy as np

    first, last = nanoseconds(start), nanoseconds(stop)
    if first * last <= 0 or first >= last:
        raise HorizonError(
            f"a log scale cannot go from {start!r} to {stop!r}; start must be below stop, with "
            "the same sign, and neither may be 0"
        )
    if n < 2:
        raise HorizonError(f"n must be at least 2, for the two ends, not {n}")
    exact = (first * (last / first) ** (step / (n - 1)) for step in range(1, n - 1))
    rounded = (int(Decimal(f"{length:.1e}").to_integral_value()) for length in exact)
    lengths = {first, last, *(length for length in rounded if first < length < last)}
    return [np.timedelta64(*_coarsest(length)) for length in sorted(lengths)]  # type: ignore
