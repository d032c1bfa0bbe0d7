"""What the harness needs from an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import psutil
import pyarrow as pa

from ..cases import Source
from ..queries import Query

#: An engine is stopped when the machine has less than this many bytes left.
MEMORY_RESERVE = 1500 * 2**20
POLL_SECONDS = 0.05


class Failed(Exception):
    """The engine gave no answer."""


class Stopped(Exception):
    """The run passed its time limit."""


@dataclass(frozen=True)
class Setup:
    """All that an engine is given before the clock starts."""

    tables: dict[str, Path]
    source: Source
    threads: int
    #: Holds the generated files, and whatever an engine keeps on disk.
    folder: Path
    seed: int
    #: The order of the quotes' rows, which a rival's plan may rely on.
    order: str = "time"
    memory_limit: str | None = None
    generated: int = 0


class Engine(ABC):
    """An engine with its tables loaded."""

    @abstractmethod
    def run(self, query: Query, limit: float) -> float:
        """Seconds from the query's text to its last row. Raises `Stopped` at `limit`."""

    @abstractmethod
    def answer(self) -> pa.Table:
        """The result of the last run."""

    @abstractmethod
    def plan(self, query: Query) -> str:
        """The engine's own account of how it runs the query."""

    @abstractmethod
    def peak_bytes(self) -> int | None:
        """The most resident memory that the engine's process has had."""

    @abstractmethod
    def close(self) -> None:
        """Ends the engine's process, whatever it is doing."""


def wait(ready: Callable[[float], bool], limit: float) -> None:
    """Waits on another process, guarding the time limit and the machine's memory."""
    deadline = perf_counter() + limit
    while not ready(POLL_SECONDS):
        if perf_counter() > deadline:
            raise Stopped
        if psutil.virtual_memory().available < MEMORY_RESERVE:
            raise Failed("out of memory")


def peak_bytes(pid: int | None) -> int | None:
    """Known on Linux only."""
    status = Path(f"/proc/{pid}/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return None
