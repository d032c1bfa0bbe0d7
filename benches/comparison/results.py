"""The results file: what was measured, and on what."""

import json
import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from math import inf
from pathlib import Path

import psutil

from . import QUESTDB_VERSION
from .cases import catalogue

RIVALS = {
    "questdb": "QuestDB",
    "polars": "Polars",
    "duckdb": "DuckDB",
    "clickhouse": "ClickHouse",
}


@dataclass
class Measurement:
    """One trial of one case."""

    seconds: list[float] = field(default_factory=list)
    #: The time limit that its first run passed.
    stopped_at: float | None = None
    #: Why it has no time: an error, or an answer that differs from the others'.
    failure: str | None = None
    #: How many other trials gave the same answer.
    confirmations: int = 0
    peak_bytes: int | None = None
    cancel_seconds: float | None = None

    @property
    def best(self) -> float:
        return inf if self.failure else min(self.seconds, default=inf)


#: A case's measurements, by the label of the trial.
Row = dict[str, Measurement]


def best_rival(row: Row) -> float:
    return min((row[name].best for name in RIVALS if name in row), default=inf)


def speedup(row: Row, label: str) -> float | None:
    """How many times faster than the best rival a trial was, if both finished."""
    ours, theirs = row.get(label, Measurement()).best, best_rival(row)
    return None if inf in (ours, theirs) else theirs / ours


@dataclass
class Results:
    #: The machine, the versions and the parameters of the run.
    conditions: str
    cases: dict[str, Row] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Results":
        stored = json.loads(path.read_text())
        cases = {
            name: {label: Measurement(**fields) for label, fields in row.items()}
            for name, row in stored["cases"].items()
        }
        return Results(stored["conditions"], cases)

    def select(self, suite: str, source: str = "") -> dict[str, Row]:
        """A suite's cases, by workload."""
        named = ((name.split("/"), row) for name, row in self.cases.items())
        return {
            workload: row
            for (its_suite, workload, its_source), row in named
            if its_suite == suite and source in ("", its_source)
        }

    def write(self, path: Path) -> None:
        """One line for each case, in the catalogue's order."""
        measured = asdict(self)["cases"]
        names = (case.name for case in catalogue(Path(), Path()))
        rows = ((name, measured[name]) for name in names if name in measured)
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in rows)
        conditions = json.dumps(self.conditions)
        path.write_text(f'{{"conditions": {conditions}, "cases": {{\n{lines}\n}}}}\n')


def conditions(threads: int, scale: float, seed: int) -> str:
    return (
        f"{threads} threads on {_processor()} with"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()};"
        f" scale {scale:g}, seed {seed}."
        f" QuestDB {QUESTDB_VERSION}, Polars {version('polars')},"
        f" DuckDB {version('duckdb')}, ClickHouse {version('chdb-core')} (chDB)."
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor()
