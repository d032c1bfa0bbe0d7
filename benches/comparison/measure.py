"""Runs a case's trials, and checks their answers against each other."""

from dataclasses import dataclass
from math import inf
from pathlib import Path

import pyarrow as pa

from .answers import canonical, difference
from .cases import OURS, Case, Trial
from .datasets import Quotes
from .engines import Engine, Failed, Horizon, Setup, Stopped, start
from .results import RIVALS, Measurement, Row, best_rival

#: A trial repeats until it has used this long or has run this often.
REPEAT_SECONDS = 0.5
MAX_RUNS = 20
#: Every engine's first few runs pay for touching new memory. The other suites make do with two.
LEAST_RUNS = {"markouts": 5, "variants": 4, "asof": 5, "study": 5, "windows": 5}
SPREAD_RUNS = 10
#: A trial that takes longer than this is not run ten times for its spread.
SPREAD_SECONDS = 1.0
#: A trial whose fastest run is longer than this runs twice, and past three times this, once.
SLOW_SECONDS = 5.0
#: Added to every time limit, since a first run starts cold.
GRACE_SECONDS = 0.3
#: A forced scan mode is stopped at this multiple of the adaptive scan's time.
FORCED_PATIENCE = 10
#: The share of its running time at which a query is cancelled.
CANCEL_POINTS = (0.25, 0.75)
#: Engines stay loaded side by side only on files smaller than this, in all.
SMALL_BYTES = 200 * 2**20


@dataclass(frozen=True)
class Options:
    folder: Path
    seed: int
    scale: float
    threads: int
    #: A rival is stopped at this multiple of the best rival's time so far.
    patience: float
    #: Any run is stopped after this many seconds.
    timeout: float

    def setup(self, case: Case, trial: Trial) -> Setup:
        """Generates the case's files, unless they are there."""
        tables = {
            name: table
            if isinstance(table, Path)
            else table.scaled(self.scale).file(self.folder, self.seed)
            for name, table in case.tables.items()
        }
        quotes = case.tables.get("market_data")
        return Setup(
            tables,
            trial.source or case.source,
            trial.threads or self.threads,
            self.folder,
            self.seed,
            quotes.order if isinstance(quotes, Quotes) else "time",
            trial.memory_limit,
            round(case.generated * self.scale),
        )


class Bench:
    """Keeps engines loaded from one trial to the next, where that skews nothing."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._loaded: list[tuple[str, Setup, Engine]] = []

    def measure(self, case: Case) -> Row:
        row: Row = {}
        answers: dict[str, pa.Table] = {}
        for trial in case.trials:
            result = row[trial.label] = Measurement()
            limit = self._limit(trial, row)
            try:
                engine = self.engine(case, trial)
                result.seconds.append(engine.run(case.query, limit))
                answers[trial.label] = canonical(engine.answer())
                self._repeat(engine, case, trial, row)
            except Stopped:
                result.stopped_at = round(limit, 6)
                self.close(trial.engine)
            except Failed as error:
                result.failure = str(error)
                self.close(trial.engine)
        _check(answers, row)
        return row

    def engine(self, case: Case, trial: Trial) -> Engine:
        setup = self._options.setup(case, trial)
        # A peak of memory means something only in a fresh process.
        loads = setup.source in ("memory", "undeclared")
        matches = (e for n, s, e in self._loaded if loads and (n, s) == (trial.engine, setup))
        engine = next(matches, None)
        if engine is None:
            size = sum(path.stat().st_size for path in setup.tables.values())
            shared = all(s.tables == setup.tables for _, s, _ in self._loaded)
            # QuestDB's idle workers spin.
            quiet = all(name != "questdb" for name, _, _ in self._loaded)
            if not (loads and shared and quiet and 0 < size < SMALL_BYTES):
                self.close()
            if setup.source == "parquet":
                _bring_into_page_cache(setup)
            engine = start(trial.engine, setup)
            self._loaded.append((trial.engine, setup, engine))
        if isinstance(engine, Horizon):
            engine.settings = trial.settings
        return engine

    def close(self, only: str | None = None) -> None:
        for entry in list(self._loaded):
            name, _, engine = entry
            if only in (None, name):
                self._loaded.remove(entry)
                engine.close()

    def _limit(self, trial: Trial, row: Row) -> float:
        limit = inf
        if trial.engine in RIVALS:
            limit = self._options.patience * best_rival(row)
        elif trial.settings and OURS.label in row:
            limit = FORCED_PATIENCE * row[OURS.label].best
        return min(limit + GRACE_SECONDS, self._options.timeout)

    def _repeat(self, engine: Engine, case: Case, trial: Trial, row: Row) -> None:
        result = row[trial.label]
        seconds = result.seconds
        least = LEAST_RUNS.get(case.suite, 2)
        if trial.spread and seconds[0] < SPREAD_SECONDS:
            least = 1 + SPREAD_RUNS
        while len(seconds) < least or (sum(seconds) < REPEAT_SECONDS and len(seconds) < MAX_RUNS):
            if min(seconds) > SLOW_SECONDS * (3 if len(seconds) == 1 else 1):
                break
            seconds.append(engine.run(case.query, inf))
        result.seconds = [round(run, 6) for run in seconds]
        result.peak_bytes = engine.peak_bytes()
        if isinstance(engine, Horizon) and trial.label == OURS.label:
            delays = (min(result.best, 2.0) * point for point in CANCEL_POINTS)
            slowest = max(engine.cancel(case.query, delay) for delay in delays)
            result.cancel_seconds = round(slowest, 6)


def _check(answers: dict[str, pa.Table], row: Row) -> None:
    """Compares every answer with the first rival's, or else with the first."""
    if not answers:
        return
    reference = min(answers, key=lambda label: label not in RIVALS)
    agreeing = [reference]
    for label, answer in answers.items():
        if label == reference:
            continue
        if found := difference(answers[reference], answer):
            row[label].failure = f"differs from {reference}: {found}"
        else:
            agreeing.append(label)
    for label in agreeing:
        row[label].confirmations = len(agreeing) - 1


def _bring_into_page_cache(setup: Setup) -> None:
    block = bytearray(2**20)
    for path in setup.tables.values():
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
