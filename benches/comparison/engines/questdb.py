"""QuestDB, as a server on the loopback interface."""

import html
import json
import os
import socket
import subprocess
from pathlib import Path
from time import perf_counter, sleep
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pyarrow as pa
import pyarrow.parquet as pq

from ..queries import Markout, Query
from .base import Engine, Failed, Setup, Stopped, peak_bytes

START_SECONDS = 60
QUERY_SECONDS = 900
JIT_WARMING_JOINS = 300


class Server:
    """A server whose tables outlive it in `root`. It can read the files in `folder`."""

    def __init__(self, root: Path, folder: Path, jar: Path, threads: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        settings = {
            "http.net.bind.to": self._address,
            "http.min.enabled": "false",
            "pg.enabled": "false",
            "line.tcp.enabled": "false",
            "line.udp.enabled": "false",
            "telemetry.enabled": "false",
            "query.timeout": f"{QUERY_SECONDS}s",
            "shared.query.worker.count": threads,
            "cairo.sql.copy.root": folder,
            "cairo.sql.parallel.read.parquet.enabled": "false",
            # Without these two, 50,000 trades are one task on one core.
            "cairo.sql.page.frame.min.rows": 1000,
            "cairo.sql.small.page.frame.min.rows": 1000,
        }
        (root / "conf").mkdir(parents=True, exist_ok=True)
        lines = (f"{name}={value}\n" for name, value in settings.items())
        (root / "conf" / "server.conf").write_text("".join(lines))
        self._http = build_opener(ProxyHandler({}))
        log = root / "server.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [
                    *("java", "-XX:+UseParallelGC"),
                    *("--add-exports", "java.base/jdk.internal.math=io.questdb"),
                    *("-p", jar, "-m", "io.questdb/io.questdb.ServerMain", "-d", root),
                ],
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        deadline = perf_counter() + START_SECONDS
        while self.process.poll() is None and perf_counter() < deadline:
            try:
                self.ask("SELECT 1")
                return
            except URLError:
                sleep(0.1)
        self.close()
        raise Failed(f"QuestDB did not start: see {log}")

    def ask(self, sql: str, seconds: float = QUERY_SECONDS, **options: object) -> Any:
        url = f"http://{self._address}/exec?{urlencode({'query': sql, **options})}"
        try:
            with self._http.open(url, timeout=min(seconds, QUERY_SECONDS)) as response:
                reply = json.load(response)
        except HTTPError as refusal:
            reply = json.load(refusal)
        except TimeoutError:
            raise Stopped from None
        if "error" in reply:
            raise Failed(reply["error"])
        return reply

    def table(self, sql: str) -> pa.Table:
        reply = self.ask(sql)
        names = [column["name"] for column in reply["columns"]]
        columns = [[row[i] for row in reply["dataset"]] for i in range(len(names))]
        return pa.table(columns, names=names)

    def load(self, path: Path) -> str:
        """Copies a time-ordered file into a table named after it, unless that is done."""
        name = path.stem
        if [name] not in self.ask("SHOW TABLES")["dataset"]:
            columns = (f"{f.name} {_column_type(f.type)}" for f in pq.read_schema(path))
            self.ask("DROP TABLE IF EXISTS loading")
            self.ask(
                f"CREATE TABLE loading ({', '.join(columns)})"
                " TIMESTAMP(timestamp) PARTITION BY DAY BYPASS WAL"
            )
            self.ask(f"INSERT INTO loading SELECT * FROM read_parquet('{path.name}')")
            self.ask(f"RENAME TABLE loading TO {name}")
        return name

    def close(self) -> None:
        # A clean exit gives back the disk that each open table has preallocated.
        self.process.terminate()
        try:
            self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def jar() -> Path:
    """Where `benches/compare` has put the server."""
    return Path(os.environ["QUESTDB_JAR"])


class QuestDb(Engine):
    def __init__(self, setup: Setup) -> None:
        root = setup.folder / "questdb"
        self._server = Server(root, setup.folder, jar(), setup.threads)
        self._last = ""
        try:
            self._names = {name: self._server.load(path) for name, path in setup.tables.items()}
            self._warm_up()
        except BaseException:
            self.close()
            raise

    def run(self, query: Query, limit: float) -> float:
        self._last = self._sql(query)
        start = perf_counter()
        # The limit on rows leaves the writing of JSON out of the time.
        self._server.ask(self._last, seconds=limit, limit=1)
        return perf_counter() - start

    def answer(self) -> pa.Table:
        return self._server.table(self._last)

    def plan(self, query: Query) -> str:
        reply = self._server.ask(f"EXPLAIN {self._sql(query)}")
        return html.unescape("\n".join(line for (line,) in reply["dataset"]))

    def peak_bytes(self) -> int | None:
        return peak_bytes(self._server.process.pid)

    def close(self) -> None:
        self._server.close()

    def _sql(self, query: Query) -> str:
        assert isinstance(query, Markout)
        rights = {alias: self._names[name] for alias, name in query.aliases.items()}
        return query.horizon_join_sql(self._names["fx_trades"], rights)

    def _warm_up(self) -> None:
        """Brings the quotes into memory, and has the JVM compile the join."""
        ask, quotes = self._server.ask, self._names["market_data"]
        ask(f"SELECT symbol, sum(timestamp::long % 2), sum(best_bid), sum(best_ask) FROM {quotes}")
        head = f"(SELECT * FROM {quotes} LIMIT 20000)"
        for name, select in {
            "warm_quotes": f"SELECT * FROM {head}",
            "warm_trades": "SELECT timestamp::timestamp_ns AS timestamp, symbol,"
            " rnd_symbol('buy', 'sell') AS side, best_bid AS price,"
            f" best_ask AS quantity FROM {head} WHERE timestamp::long % 40 = 0",
        }.items():
            ask(f"DROP TABLE IF EXISTS {name}")
            ask(
                f"CREATE TABLE {name} AS ({select})"
                " TIMESTAMP(timestamp) PARTITION BY DAY BYPASS WAL"
            )
        join = Markout(range(0, 700, 100))
        for _ in range(JIT_WARMING_JOINS):
            ask(join.horizon_join_sql("warm_trades", {"m": "warm_quotes"}), limit=1)


def _column_type(arrow_type: pa.DataType) -> str:
    return {
        pa.timestamp("us"): "TIMESTAMP",
        pa.timestamp("ns"): "TIMESTAMP_NS",
        pa.string(): "SYMBOL",
        pa.int64(): "LONG",
        pa.float64(): "DOUBLE",
    }[arrow_type]
