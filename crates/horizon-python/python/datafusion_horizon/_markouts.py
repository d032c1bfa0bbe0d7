"""Markout curves with honest errors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from . import _native
from ._hours import Hours, HoursArgument
from ._native import HorizonError
from ._offsets import SECOND, Offset, grid, nanoseconds
from ._plot import plot_curves
from ._result import Result
from ._session import Session, native_session, parameter_row
from ._sources import Source, Table, names_of, source_of
from ._study import BUYS, EXCLUSIONS, MISSES, SELLS, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Neighbouring blocks still share the moves at their boundary. For a random walk that hides
# 1/(3k) of the variance when a block is k horizons long, so 4 leaves the error about 4% low.
_HORIZONS_PER_BLOCK = 4

_TICKS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_OUTPUT = ("horizon_s", "matched", "markout_bps", "std_error_bps", "blocks")


class Markouts(Result):
    """A row for each group and horizon.

    The columns are the groups, `horizon_s`, `matched`, `markout_bps`, `std_error_bps`, and
    `blocks`: how many time blocks the error rests on. With under about 20, it is rough.

    Attributes:
        excluded: How many trades were left out, by reason.
        unmatched: How many pairs of a remaining trade and a horizon had no markout, by reason.
    """

    def __init__(
        self,
        table: _native.Frame,
        query: _native.Frame,
        excluded: dict[str, int],
        unmatched: dict[str, int],
    ) -> None:
        super().__init__(table)
        self._collect()
        self._query = query
        self.excluded = excluded
        self.unmatched = unmatched

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draws each group's curve, in a band of two standard errors. This needs matplotlib."""
        table = self.to_arrow()
        return plot_curves(table, table.column_names[: -len(_OUTPUT)], ax)

    def explain(self, analyze: bool = False) -> str:
        return Result(self._query).explain(analyze)

    def __repr__(self) -> str:
        return "\n".join([super().__repr__().rstrip(), *self._notes()])

    def _repr_html_(self) -> str:
        return "<br>".join([super()._repr_html_(), *self._notes()])

    def _notes(self) -> list[str]:
        counts = {"trades excluded": self.excluded, "horizons unmatched": self.unmatched}
        return [
            f"{title}: " + ", ".join(f"{count:,} {why}" for why, count in reasons.items())
            for title, reasons in counts.items()
            if reasons
        ]


def markouts(
    trades: Source,
    quotes: Source,
    horizons: Offset | Iterable[Offset],
    *,
    by: str | Sequence[str] | None = None,
    group_by: str | Sequence[str] | None = None,
    weight: str | None = None,
    on: str | None = None,
    left_on: str | None = None,
    right_on: str | None = None,
    price: str = "price",
    side: str = "side",
    bid: str = "bid",
    ask: str = "ask",
    mid: str | None = None,
    tiebreak: str | None = None,
    tolerance: Offset | None = None,
    hours: HoursArgument | None = None,
    fill_quotes: bool | None = None,
    block: Offset | None = None,
    session: Session | None = None,
) -> Markouts:
    """The mean of `10,000 × side × (mid(t + h) − price) / price` at each horizon `h`.

    A horizon past its key's last quote is unmatched, as is one whose quote has a zero, NaN or
    crossed side. Unmatched rows carry no weight.

    Args:
        trades: A table or a path.
        quotes: A table or a path.
        horizons: Strings such as "-1s" or "50ms", `timedelta`s or NumPy durations.
        by: The columns on which a trade and a quote must agree, such as "symbol".
        group_by: Trade columns that give a curve for each of their values.
        weight: A trade column to weigh by, such as its size.
        on: The time column, if a table has several. `left_on` and `right_on` name the trades'
            and the quotes' apart.
        price: The trades' price column.
        side: A trade column of buy and sell, B and S, or 1 and -1. "quote" takes a trade above
            the mid strictly before it for a buy, one below for a sell, and leaves out the rest.
        bid: The quotes' bid column.
        ask: The quotes' ask column.
        mid: A quote column to use in place of `bid` and `ask`.
        tiebreak: A quote column that orders quotes of one time. The default is their row order.
        tolerance: The age beyond which a quote is not used.
        hours: `(open, close, zone)`, such as `("09:30", "16:00", "America/New_York")`. Trades
            outside are left out, a horizon past the close is unmatched, and no quote is used
            on a later day.
        fill_quotes: True carries each side forward, for a feed whose rows update one side.
            By default such a feed is an error, and False takes it as it is.
        block: The length of the time blocks that the standard error is clustered in. The
            default is four times the span of the horizons and 0, and at least a second.
        session: The session whose threads and memory limit are used.
    """
    engine = native_session(session)
    left, right = _Columns(trades, "trades", engine), _Columns(quotes, "quotes", engine)
    offsets = grid(horizons)
    span = max(offsets[-1], 0) - min(offsets[0], 0)
    default_block = min(max(_HORIZONS_PER_BLOCK * span, SECOND), 2**63 - 1)
    values: dict[str, object] = {
        "horizons": pa.array(offsets, pa.duration("ns")),
        "block": default_block if block is None else _length("block", block, least=1),
        "tolerance": 0 if tolerance is None else _length("tolerance", tolerance, least=0),
    }

    trade_time, quote_time = left.time(left_on or on), right.time(right_on or on)
    trade_type, quote_type = left.type(trade_time), right.type(quote_time)
    if (trade_type.tz is None) != (quote_type.tz is None):
        raise HorizonError(
            f"the trades' times are {trade_type} and the quotes' are {quote_type}; give both a "
            "time zone, or neither"
        )
    market = None if hours is None else Hours.of(hours, trade_type)
    zone = trade_type.tz if market is None else market.zone
    left.add("ts", trade_time, pa.timestamp("ns", zone))
    right.add("ts", quote_time, pa.timestamp(quote_type.unit, zone) if market else quote_type)
    values["quote_tick"] = _TICKS[quote_type.unit]
    if market is not None:
        values |= {"day_start": market.start, "open": market.open, "close": market.close}

    if by is None:
        _refuse_forgotten_key(left, right)
    keys = [f"key{place}" for place in range(len(names_of(by)))]
    for key, name in zip(keys, names_of(by), strict=True):
        left.add(key, name, _plain(left.type(name)))
        right.add(key, name)
    groups = {f"group{n}": left.table.find(g, "trades") for n, g in enumerate(names_of(group_by))}
    for group, name in groups.items():
        if name in _OUTPUT:
            raise HorizonError(f"the result has its own column {name!r}; rename the trades'")
        left.add(group, name, _plain(left.type(name)))

    types = [
        left.add_number("price", price),
        right.add_number("bid", mid or bid),
        right.add_number("ask", mid or ask),
    ]
    # A trade is at the mid when they differ by no more than their floats' rounding.
    values["rounding"] = 2e-7 if pa.float32() in types else 1e-14
    if weight is not None:
        left.add_number("weight", weight)
    if tiebreak is not None:
        right.add("tie", tiebreak)
    numbered = side != "quote" and _is_number(left.type(side, " (or pass side='quote')"))
    if side != "quote":
        left.add("side", side, pa.float64() if numbered else pa.string())

    study = Study(
        keys=keys,
        groups=list(groups),
        side="quote" if side == "quote" else "number" if numbered else "text",
        weighted=weight is not None,
        tiebreak=tiebreak is not None or bool(fill_quotes),
        tolerance=tolerance is not None,
        hours=market is not None,
        fill=bool(fill_quotes),
    )
    tables = {"trades": left.frame(), "quotes": right.frame()}
    if fill_quotes and tiebreak is None:
        tables["quotes"] = _with_row_numbers(tables["quotes"], engine)
    if side != "quote":
        _refuse_unreadable_sides(side, engine.sql(study.unreadable_sides(), None, tables))
    feed = pa.table(engine.sql(study.feed(fill_quotes is None), None, tables).collect())
    if fill_quotes is None:
        _refuse_one_sided(feed)
    tables["feed"] = engine.load(feed)

    query = engine.sql(study.curves(), parameter_row(values), tables)
    return _summarise(query, groups, offsets[0], engine)


class _Columns:
    """The columns of a user's table that a study reads, under the study's names."""

    def __init__(self, source: Source, role: str, engine: _native.Session) -> None:
        self.table: Table = source_of(source, engine)
        self._role, self._engine = role, engine
        self._names: list[str] = []
        self._fields: list[pa.Field] = []

    def type(self, name: str, hint: str = "") -> pa.DataType:
        try:
            return self.table.schema([self.table.find(name, self._role)]).types[0]
        except HorizonError as error:
            raise HorizonError(f"{error}{hint}") from None

    def time(self, name: str | None) -> str:
        name = self.table.time(name, self._role)
        if not pa.types.is_timestamp(self.type(name)):
            raise HorizonError(
                f"column {name!r} of {self._role} is {self.type(name)}; make it a timestamp"
            )
        return name

    def add(self, alias: str, name: str, kind: pa.DataType | None = None) -> None:
        self._names.append(self.table.find(name, self._role))
        self._fields.append(pa.field(alias, self.type(name) if kind is None else kind))

    def add_number(self, alias: str, name: str) -> pa.DataType:
        kind = self.type(name)
        if not _is_number(kind):
            raise HorizonError(f"column {name!r} of {self._role} is {kind}; it must be a number")
        self.add(alias, name, pa.float64())
        return kind

    def frame(self) -> _native.Frame:
        frame = self.table.frame(self._engine, list(dict.fromkeys(self._names)))
        present = pa.schema(frame).names
        return frame.select([present.index(name) for name in self._names], pa.schema(self._fields))


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if pa.types.is_string_view(kind) else kind


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(_plain(kind)) for test in tests)


def _length(name: str, duration: Offset, least: int) -> int:
    if (length := nanoseconds(duration)) < least:
        raise HorizonError(f"{name} must be a positive duration, not {duration!r}")
    return length


def _with_row_numbers(quotes: _native.Frame, engine: _native.Session) -> _native.Frame:
    """Filling sorts the quotes, so their row order has to be a column."""
    import numpy as np

    table = pa.table(quotes.collect(in_order=True))
    return engine.load(table.append_column("tie", pa.array(np.arange(len(table)))))


def _refuse_forgotten_key(trades: _Columns, quotes: _Columns) -> None:
    for name in trades.table.names:
        if name in quotes.table.names and _plain(trades.type(name)) in ("string", "large_string"):
            raise HorizonError(
                f"trades and quotes both have {name!r}; pass by={name!r} to match on it, or by=[] "
                "to match every trade against all quotes"
            )


def _refuse_unreadable_sides(column: str, unreadable: _native.Frame) -> None:
    for value in pa.table(unreadable.collect())["side"].to_pylist():
        raise HorizonError(
            f"column {column!r} has the side {value!r}, which is neither a buy "
            f"({', '.join(BUYS)}) nor a sell ({', '.join(SELLS)}); map it to 1 or -1, or pass "
            "side='quote'"
        )


def _refuse_one_sided(feed: pa.Table) -> None:
    one_sided, total = (sum(feed[name].to_pylist()) for name in ("one_sided", "quotes"))
    if one_sided * 2 > total:
        raise HorizonError(
            f"{one_sided:,} of {total:,} quotes have only a bid or only an ask; pass "
            "fill_quotes=True to carry each side forward"
        )


def _summarise(
    query: _native.Frame, groups: dict[str, str], first_horizon: int, engine: _native.Session
) -> Markouts:
    import pyarrow.compute as pc

    rows = pa.table(query.collect())
    excluded = dict.fromkeys(EXCLUSIONS, 0)
    left_out = rows.filter(pc.field("excluded").is_valid() & (pc.field("horizon") == first_horizon))
    for row in left_out.select(["excluded", "trades"]).to_pylist():
        excluded[EXCLUSIONS[row["excluded"]]] += row["trades"]
    rows = rows.filter(rows["excluded"].is_null())
    unmatched = {why: sum(rows[why].to_pylist()) for why in MISSES}

    seconds = pc.divide(rows["horizon"].cast(pa.float64(), safe=False), SECOND)
    curves = [seconds, rows["matched"], rows["mean"], rows["error"], rows["blocks"]]
    table = pa.table([rows[group] for group in groups] + curves, [*groups.values(), *_OUTPUT])
    excluded, unmatched = ({why: n for why, n in c.items() if n} for c in (excluded, unmatched))
    return Markouts(engine.load(table.combine_chunks()), query, excluded, unmatched)
