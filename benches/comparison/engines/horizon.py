"""datafusion-horizon, through the `horizon-bench` runner."""

import json
import os
import select
import subprocess
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ..queries import Asof, Markout, Query, Study, Window
from .base import Engine, Failed, Setup, peak_bytes, wait

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))
RUNNER = os.environ.get("HORIZON_BENCH", str(TARGET / "release" / "horizon-bench"))


def sql(query: Query) -> str:
    match query:
        case Markout():
            return query.horizon_join_sql("fx_trades", query.aliases)
        case Asof(comparison, tolerance_ms):
            return (
                f"SELECT {query.select_list()} FROM fx_trades t ASOF JOIN market_data m"
                f" ON t.symbol = m.symbol AND t.timestamp {comparison} m.timestamp"
                + (f" TOLERANCE {tolerance_ms}ms" if tolerance_ms else "")
            )
        case Window():
            return query.sql()
        case Study():
            return query.sql("horizon")


def command(setup: Setup) -> list[str]:
    words = [RUNNER, f"--source={setup.source}", f"--threads={setup.threads}"]
    words += [f"--table={name}={path}" for name, path in setup.tables.items()]
    if setup.memory_limit:
        words.append(f"--memory-limit={setup.memory_limit}")
    if setup.generated:
        words += [f"--generate={setup.generated}", f"--seed={setup.seed}", "--totals"]
    return words


class Horizon(Engine):
    def __init__(self, setup: Setup) -> None:
        self.settings: tuple[str, ...] = ()
        self._totals = bool(setup.generated)
        # Also takes the spill files, so that a stopped run leaves none behind.
        self._scratch = TemporaryDirectory(dir=setup.folder)
        self._answer = Path(self._scratch.name) / "answer.arrows"
        self._runner = subprocess.Popen(
            [*command(setup), "--serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": self._scratch.name},
        )
        try:
            self._line(inf)
        except BaseException:
            self.close()
            raise

    def run(self, query: Query, limit: float) -> float:
        return self.run_sql(sql(query), limit)

    def run_sql(self, text: str, limit: float = inf) -> float:
        return self._ask(limit, sql=text, answer=str(self._answer), totals=self._totals)

    def cancel(self, query: Query, after: float) -> float:
        """Seconds from cancelling a running query to the end of its last task."""
        return self._ask(inf, sql=sql(query), cancel_after=after, totals=self._totals)

    def answer(self) -> pa.Table:
        return pa.ipc.open_stream(self._answer.read_bytes()).read_all()

    def plan(self, query: Query) -> str:
        self._ask(inf, sql=f"EXPLAIN ANALYZE {sql(query)}", answer=str(self._answer))
        return "\n".join(self.answer()["plan"].to_pylist())

    def peak_bytes(self) -> int | None:
        return peak_bytes(self._runner.pid)

    def close(self) -> None:
        self._runner.kill()
        self._runner.communicate()
        self._scratch.cleanup()

    def _ask(self, limit: float, **request: object) -> float:
        request["settings"] = self.settings
        print(json.dumps(request), file=self._runner.stdin, flush=True)
        reply = json.loads(self._line(limit))
        if "Err" in reply:
            raise Failed(reply["Err"])
        return float(reply["Ok"]["seconds"])

    def _line(self, limit: float) -> str:
        out = self._runner.stdout
        assert out is not None
        wait(lambda seconds: bool(select.select([out], [], [], seconds)[0]), limit)
        if line := out.readline():
            return str(line)
        raise Failed("the process died")
