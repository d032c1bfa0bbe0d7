"""The SQL behind `markouts`.

Its text depends only on which features are used. The user's columns reach it under the names
below, and values reach it as parameters.

    trades: ts, price, [side], [weight], key0.., group0..
    quotes: ts, bid, ask, [tie], key0..
    feed:   last_quote, key0..
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ._offsets import DAY

BUYS = ("buy", "b", "bought", "bot", "1", "+1")
SELLS = ("sell", "s", "sold", "sld", "short", "sell short", "ss", "-1")

# Why a trade can be left out, and why one of its horizons can be unmatched. The first that
# applies is counted.
EXCLUSIONS = (
    "no_time",
    "outside_hours",
    "no_price",
    "no_weight",
    "no_side",
    "no_mid_before",
    "at_mid",
)
MISSES = ("after_close", "no_quote", "after_last_quote", "stale_quote", "no_mid")


def _integer(parameter: str) -> str:
    return f"CAST(${parameter} AS BIGINT)"


def _positive(value: str) -> str:
    """Neither NULL, zero, negative, infinite nor NaN, which sorts beyond the infinities."""
    return f"({value} > 0 AND {value} < CAST('inf' AS DOUBLE)) IS TRUE"


def _mid(quote: str) -> str:
    bid, ask = f"{quote}.bid", f"{quote}.ask"
    sound = f"{bid} > 0 AND {bid} <= {ask} AND {ask} < CAST('inf' AS DOUBLE)"
    return f"CASE WHEN {sound} THEN ({bid} + {ask}) / 2 END"


def _quote_time(quote: str) -> str:
    return f"CAST({quote}.ts AS BIGINT) * {_integer('quote_tick')}"


def _first_of(reasons: tuple[str, ...], conditions: dict[str, str | None]) -> str:
    """The place in `reasons` of the first condition that holds, or NULL."""
    tests = (f"WHEN {test} THEN {reasons.index(why)}" for why, test in conditions.items() if test)
    return f"CASE {' '.join(tests)} END"


def _listed(names: list[str], prefix: str = "") -> str:
    return "".join(f"{prefix}{name}, " for name in names)


@dataclass(frozen=True)
class Study:
    """Which features a study uses."""

    keys: list[str]
    groups: list[str]
    side: Literal["quote", "text", "number"]
    weighted: bool
    tiebreak: bool
    tolerance: bool
    hours: bool
    fill: bool

    def feed(self, count_sides: bool) -> str:
        """Each key's last quote time, and perhaps how many of its quotes have just one side."""
        one_sided = f"({_positive('bid')}) <> ({_positive('ask')})"
        counts = f", count(*) AS quotes, count(*) FILTER (WHERE {one_sided}) AS one_sided"
        return f"""
            SELECT {_listed(self.keys)} max(CAST(ts AS BIGINT)) AS last_quote
                   {counts if count_sides else ""}
            FROM quotes {"GROUP BY " + ", ".join(self.keys) if self.keys else ""}"""

    def unreadable_sides(self) -> str:
        given = "trim(side) <> ''" if self.side == "text" else "NOT isnan(side)"
        return f"SELECT side FROM trades t WHERE {given} AND {self._sign()} IS NULL LIMIT 1"

    def curves(self) -> str:
        """A row for each group, horizon and reason for exclusion, with the sums of its blocks."""
        groups = _listed(self.groups)
        misses = [f"count(*) FILTER (WHERE miss = {n}) AS {why}" for n, why in enumerate(MISSES)]
        return f"""
            WITH book AS ({self._book()}), placed AS ({self._placed()}),
            signed AS ({self._signed()}), pairs AS ({self._pairs()}),
            blocks AS (
                SELECT {groups} excluded, horizon, count(*) AS trades, {", ".join(misses)},
                       count(*) FILTER (WHERE miss IS NULL) AS matched,
                       sum(weight * bps) FILTER (WHERE miss IS NULL) AS total,
                       sum(weight) FILTER (WHERE miss IS NULL) AS weight
                FROM pairs GROUP BY {groups} excluded, block, horizon
            )
            SELECT {groups} excluded, horizon, sum(trades) AS trades, sum(matched) AS matched,
                   {"".join(f"sum({why}) AS {why}, " for why in MISSES)}
                   count(weight) AS blocks, sum(total) / sum(weight) AS mean,
                   {self._standard_error()} AS error
            FROM blocks GROUP BY {groups} excluded, horizon ORDER BY {groups} horizon"""

    @staticmethod
    def _standard_error() -> str:
        """√(G/(G−1) · Σ(total − mean·weight)²) / Σweight, over G blocks."""
        mean = "(sum(total) / sum(weight))"
        squares = (
            f"sum(total * total) - 2 * {mean} * sum(total * weight)"
            f" + {mean} * {mean} * sum(weight * weight)"
        )
        spread = f"greatest({squares}, 0) * count(weight) / nullif(count(weight) - 1, 0)"
        return f"sqrt({spread}) / sum(weight)"

    def _sign(self) -> str:
        if self.side == "number":
            return "CASE WHEN t.side IN (1, -1) THEN t.side END"
        word = "lower(trim(t.side))"
        return f"CASE WHEN {word} IN {BUYS} THEN 1.0 WHEN {word} IN {SELLS} THEN -1.0 END"

    def _book(self) -> str:
        if not self.fill:
            return "SELECT * FROM quotes"
        local = f"CAST(to_local_time(ts) AS BIGINT) * {_integer('quote_tick')}"
        parts = self.keys + ([f"({local} - {_integer('day_start')}) / {DAY}"] if self.hours else [])
        window = f"""{"PARTITION BY " + ", ".join(parts) if parts else ""}
            ORDER BY ts, tie NULLS FIRST ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"""
        bid, ask = (
            f"last_value(CASE WHEN {_positive(side)} THEN {side} END) IGNORE NULLS OVER ({window})"
            for side in ("bid", "ask")
        )
        return f"SELECT {_listed(self.keys)} ts, tie, {bid} AS bid, {ask} AS ask FROM quotes"

    def _placed(self) -> str:
        """The trades, with their nanoseconds since the epoch and since their day began."""
        local = f"CAST(to_local_time(t.ts) AS BIGINT) - {_integer('day_start')}"
        same_key = " AND ".join(f"t.{key} = f.{key}" for key in self.keys)
        return f"""
            SELECT t.*, CAST(t.ts AS BIGINT) AS time,
                   {f"({local}) % {DAY} AS clock," if self.hours else ""}
                   f.last_quote * {_integer("quote_tick")} AS last_quote
            FROM trades t LEFT JOIN feed f ON {same_key or "true"}"""

    def _signed(self) -> str:
        """The trades, with their sides and any reason to leave them out."""
        inferred = self.side == "quote"
        mid = _mid("q")
        in_hours = f"t.clock >= {_integer('open')} AND t.clock < {_integer('close')}"
        unusable = [f"{mid} IS NULL", self._from_another_day(), self._stale("t.time")]
        at_mid = f"abs(t.price - {mid}) <= t.price * CAST($rounding AS DOUBLE)"
        excluded = _first_of(
            EXCLUSIONS,
            {
                "no_time": "t.ts IS NULL",
                "outside_hours": f"NOT ({in_hours})" if self.hours else None,
                "no_price": f"NOT ({_positive('t.price')})",
                "no_weight": f"NOT ({_positive('t.weight')})" if self.weighted else None,
                "no_side": None if inferred else f"{self._sign()} IS NULL",
                "no_mid_before": " OR ".join(filter(None, unusable)) if inferred else None,
                "at_mid": at_mid if inferred else None,
            },
        )
        return f"""
            SELECT {_listed(self.keys + self.groups, "t.")} t.ts, t.time, t.price, t.last_quote,
                   {"t.clock," if self.hours else ""}
                   {"t.weight" if self.weighted else "1.0"} AS weight,
                   {f"signum(t.price - {mid})" if inferred else self._sign()} AS sign,
                   t.time / {_integer("block")} AS block, {excluded} AS excluded
            FROM placed t {f"ASOF JOIN {self._quotes('>')}" if inferred else ""}"""

    def _pairs(self) -> str:
        target = "t.time + h.offset"
        miss = _first_of(
            MISSES,
            {
                "after_close": f"t.clock + h.offset > {_integer('close')}" if self.hours else None,
                "no_quote": " OR ".join(filter(None, ["q.ts IS NULL", self._from_another_day()])),
                "after_last_quote": f"{target} > t.last_quote",
                "stale_quote": self._stale(target),
                "no_mid": f"{_mid('q')} IS NULL",
            },
        )
        return f"""
            SELECT {_listed(self.groups, "t.")} t.excluded, t.block, t.weight, h.offset AS horizon,
                   10000 * t.sign * ((q.bid + q.ask) / 2 - t.price) / t.price AS bps, {miss} AS miss
            FROM signed t HORIZON JOIN {self._quotes(">=")} AND t.excluded IS NULL
            LIST ($horizons) AS h"""

    def _quotes(self, comparison: str) -> str:
        keys = "".join(f" AND t.{key} = q.{key}" for key in self.keys)
        time = "TIMESTAMP(ts, tie)" if self.tiebreak else "TIMESTAMP(ts)"
        return f"book {time} q ON t.ts {comparison} q.ts{keys}"

    def _from_another_day(self) -> str | None:
        return f"{_quote_time('q')} < t.time - t.clock" if self.hours else None

    def _stale(self, target: str) -> str | None:
        age = f"{target} - {_quote_time('q')}"
        return f"{age} > {_integer('tolerance')}" if self.tolerance else None
