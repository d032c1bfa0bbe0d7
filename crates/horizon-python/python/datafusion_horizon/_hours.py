"""A market's daily session."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import time, tzinfo
from typing import TypeAlias

import pyarrow as pa

from ._native import HorizonError
from ._offsets import DAY, SECOND

HoursArgument: TypeAlias = tuple[str | time, str | time, str | tzinfo | None]


@dataclass(frozen=True)
class Hours:
    """A trading day starts `start` nanoseconds after midnight. The rest count from then."""

    zone: str | None
    start: int
    open: int
    close: int

    @classmethod
    def of(cls, hours: HoursArgument, times: pa.DataType) -> Hours:
        if len(hours) != 3:
            raise HorizonError("hours must be like ('09:30', '16:00', 'America/New_York')")
        opening, closing = _since_midnight(hours[0]), _since_midnight(hours[1])
        zone = None if hours[2] is None else pa.timestamp("ns", hours[2]).tz
        if zone is not None and times.tz is None:
            raise HorizonError(
                f"the times have no zone, so they may be in {zone} or in UTC; give them their "
                "zone, or pass None as the zone of hours if they are the market's own clock"
            )
        zone = zone or times.tz
        if opening < closing:
            return cls(zone, 0, opening, closing)
        # A session that runs through midnight belongs to the day that starts at the last close.
        return cls(zone, closing, opening - closing, DAY)


def _since_midnight(clock: str | time) -> int:
    if clock in ("24:00", "24:00:00"):
        return DAY
    if isinstance(clock, str):
        try:
            clock = time.fromisoformat(clock if clock[1:2] != ":" else f"0{clock}")
        except ValueError:
            raise HorizonError(f"{clock!r} is not a time of day such as '09:30'") from None
    seconds = clock.hour * 3600 + clock.minute * 60 + clock.second
    return seconds * SECOND + clock.microsecond * 1000
