"""The catalogue of workloads, and who runs each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from .datasets import Dataset, Quotes, Symbols, Ticks, Trades
from .queries import Asof, Markout, Query, Study, Window

#: `memory` declares time order and `undeclared` does not. Both are loaded beforehand.
Source = Literal["memory", "undeclared", "parquet", "stream"]
Tables = Mapping[str, Dataset | Path]

K, M = 1_000, 1_000_000
FIFTY = Symbols(50)
SPARSE_QUOTES = Quotes(100 * M, FIFTY)
RARE_QUOTES = replace(SPARSE_QUOTES, rare="scattered")
INJECTED_QUOTES = replace(SPARSE_QUOTES, rare="first")
SHUFFLED_QUOTES = replace(SPARSE_QUOTES, order="shuffled")
MEMORY_LIMIT = "256M"


@dataclass(frozen=True)
class Trial:
    """One engine, set up in one way."""

    label: str
    engine: str = "horizon"
    #: Each of these three overrides the case's or the run's own.
    source: Source | None = None
    threads: int | None = None
    memory_limit: str | None = None
    settings: tuple[str, ...] = ()
    #: Runs ten times, to show the spread.
    spread: bool = False


OURS = Trial("horizon")
FORCED_SCANS = tuple(
    Trial(mode, settings=(f"horizon.scan={mode}",), spread=True) for mode in ("forward", "backward")
)


@dataclass(frozen=True)
class Case:
    """One question. Every trial must give the same answer to it."""

    suite: str
    workload: str
    source: Source
    query: Query
    tables: Tables
    #: Polars leads the rivals and so is never stopped: its first run is its slowest by
    #: far. The others follow in the order of their expected speed.
    trials: tuple[Trial, ...]
    #: The number of quotes that our runner generates itself, in place of `tables`.
    generated: int = 0

    @property
    def name(self) -> str:
        return f"{self.suite}/{self.workload}/{self.source}"


def catalogue(ticks: Path | None, cases: Path | None) -> list[Case]:
    """Every case. The study needs the folders of real ticks and of its SQL."""
    study = _study(ticks, cases / "study") if ticks and cases else ()
    return [
        *_markouts(),
        *_variants(),
        *_scaling(),
        *_asof(),
        *study,
        *_windows(),
        *_limits(),
    ]


def _rivals(*engines: str) -> tuple[Trial, ...]:
    return tuple(Trial(engine, engine) for engine in engines)


def _market(
    quotes: Quotes,
    trades: int = 50 * K,
    middle: float = 1.0,
    nanoseconds: bool = True,
) -> Tables:
    """`quotes`, and trades that draw their symbols as the quotes do."""
    return {
        "market_data": quotes,
        "fx_trades": Trades(
            trades,
            quotes.symbols,
            other_keys=quotes.other_keys,
            quotes=quotes.rows,
            middle=middle,
            rare=quotes.rare != "none",
            nanoseconds=nanoseconds,
        ),
    }


def _seconds(first: int, last: int) -> Markout:
    return Markout(range(first * K, last * K + 1, K))


MARKOUTS: dict[str, tuple[Markout, Tables]] = {
    "dense": (Markout(), _market(SPARSE_QUOTES, middle=0.01)),
    "sparse": (Markout(), _market(SPARSE_QUOTES)),
    "rare": (Markout(), _market(RARE_QUOTES)),
    "equity": (Markout(), _market(Quotes(100 * M, Symbols(5 * K, zipf=1.0)))),
    "injected": (Markout(), _market(INJECTED_QUOTES)),
    "busy": (_seconds(-30, 30), _market(Quotes(10 * M, Symbols(30)), M)),
    "curve": (
        _seconds(-600, 600),
        _market(Quotes(36 * M, Symbols(K, zipf=2.0)), 10 * K, middle=0.8),
    ),
    "small": (Markout(), _market(Quotes(100 * K, Symbols(10)), K)),
}


def _markouts() -> Iterator[Case]:
    from_memory = _rivals("polars", "questdb", "clickhouse", "duckdb")
    from_files = _rivals("polars", "clickhouse", "duckdb")
    for name, (query, tables) in MARKOUTS.items():
        ours: tuple[Trial, ...] = (OURS,)
        if name in ("dense", "sparse", "rare", "equity", "injected"):
            ours = (replace(OURS, spread=True), *FORCED_SCANS)
        if name in ("equity", "busy", "curve"):
            ours += (Trial("one thread", threads=1),)
        yield Case("markouts", name, "memory", query, tables, ours + from_memory)
        yield Case("markouts", name, "parquet", query, tables, (OURS, *from_files))


def _variants() -> Iterator[Case]:
    sparse = _market(SPARSE_QUOTES)
    keyed = _market(replace(SPARSE_QUOTES, other_keys=True))
    feeds = {**sparse, "second_feed": RARE_QUOTES, "third_feed": INJECTED_QUOTES}
    variants = {
        "by-symbol": (Markout(), _market(replace(SPARSE_QUOTES, order="symbol"))),
        "shuffled": (Markout(), _market(SHUFFLED_QUOTES)),
        "plain-string-key": (Markout(keys=("plain_symbol",)), keyed),
        "integer-key": (Markout(keys=("symbol_id",)), keyed),
        "two-keys": (Markout(keys=("venue", "instrument")), keyed),
        "no-key": (Markout(keys=()), sparse),
        "row-output": (Markout(output="rows"), sparse),
        "many-offsets": (Markout(range(0, M, 100)), _market(SPARSE_QUOTES, 5 * K)),
        "three-tables": (
            Markout(rights=("market_data", "second_feed", "third_feed")),
            feeds,
        ),
        "million-keys": (Markout(), _market(Quotes(100 * M, Symbols(M)))),
        "many-trades": (Markout(), _market(Quotes(M, FIFTY), 10 * M)),
        "wide": (Markout(output="wide"), _market(Quotes(20 * M, FIFTY, depth=True))),
    }
    trials = (OURS, *_rivals("polars", "clickhouse", "duckdb"))
    for name, (query, tables) in variants.items():
        yield Case("variants", name, "parquet", query, tables, trials)


def _scaling() -> Iterator[Case]:
    """Pairs that differ tenfold. Polars is there to check the answers."""
    for factor in (1, 10):
        grown = {
            "rows": (Markout(), _market(Quotes(factor * M, FIFTY), factor * 50 * K)),
            "keys": (Markout(), _market(Quotes(10 * M, Symbols(factor * 500)))),
            "offsets": (_seconds(1, factor * 10), _market(Quotes(10 * M, FIFTY))),
        }
        for name, (query, tables) in grown.items():
            trials = (OURS, *_rivals("polars"))
            yield Case("scaling", f"{name}-x{factor}", "memory", query, tables, trials)


def _asof() -> Iterator[Case]:
    for keys in (1, 100, 100 * K):
        tables = _market(Quotes(10 * M, Symbols(keys)), 10 * M, nanoseconds=False)
        variants = {
            "default": Asof(),
            "strict": Asof(">"),
            "forward": Asof("<="),
            # Three mean gaps between one key's quotes, or a millisecond.
            "tolerance": Asof(tolerance_ms=max(keys * 3 // 5, 1)),
        }
        trials = (OURS, *_rivals("polars", "duckdb"))
        for name, query in variants.items():
            yield Case("asof", f"{name}-{keys}", "memory", query, tables, trials)


def _study(ticks: Path, folder: Path) -> Iterator[Case]:
    tables = {name: ticks / f"{name}.parquet" for name in ("trades", "quotes")}
    trials = (OURS, *_rivals("duckdb"))
    yield Case("study", "study", "undeclared", Study(folder), tables, trials)
    yield Case("study", "study", "parquet", Study(folder), tables, trials)


def _windows() -> Iterator[Case]:
    undeclared = Trial("undeclared", source="undeclared")
    trials = (OURS, undeclared, *_rivals("polars", "duckdb"))
    for symbols in (50, 5 * K, 500 * K):
        tables = {"ticks": Ticks(10 * M, Symbols(symbols))}
        for column in ("mean", "range", "change", "spread"):
            name = f"{column}-{symbols}"
            yield Case("windows", name, "memory", Window(column), tables, trials)


def _limits() -> Iterator[Case]:
    workloads: dict[str, tuple[Query, Tables]] = {
        "equity": MARKOUTS["equity"],
        "busy": MARKOUTS["busy"],
        "both-large": (_seconds(0, 0), _market(SHUFFLED_QUOTES, 100 * M)),
        "window": (Window("mean", "timestamp", "best_bid"), {"ticks": SPARSE_QUOTES}),
    }
    trials = (OURS, Trial("limited", memory_limit=MEMORY_LIMIT))
    for name, (query, tables) in workloads.items():
        yield Case("limits", name, "parquet", query, tables, trials)
    pairs = Markout(output="rows")
    table = Trial("table", source="memory")
    yield Case("streams", "100M", "stream", pairs, {}, (OURS, table), 100 * M)
    yield Case("streams", "1B", "stream", pairs, {}, (OURS,), 1000 * M)
