"""Runs an engine that is a Python library in a process of its own.

That lets the harness stop it, and measure its memory alone.
"""

import importlib
import multiprocessing
from abc import ABC, abstractmethod
from math import inf
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any

import pyarrow as pa

from ..queries import Query
from .base import Engine, Failed, Setup, peak_bytes, wait


class Library(ABC):
    """The part that runs in the child. An adapter module calls its subclass `Adapter`."""

    result: Any = None

    @abstractmethod
    def execute(self, query: Query) -> Any:
        """The whole result, in the engine's cheapest form."""

    @abstractmethod
    def answer(self) -> pa.Table:
        """`self.result` as Arrow."""

    @abstractmethod
    def plan(self, query: Query) -> str: ...

    def run(self, query: Query) -> float:
        self.result = None
        start = perf_counter()
        self.result = self.execute(query)
        return perf_counter() - start


class Embedded(Engine):
    def __init__(self, name: str, setup: Setup) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_end = context.Pipe()
        self._child = context.Process(target=_serve, args=(name, setup, child_end), daemon=True)
        self._child.start()
        child_end.close()
        try:
            self._reply(inf)
        except BaseException:
            self.close()
            raise

    def run(self, query: Query, limit: float) -> float:
        self._pipe.send(("run", query))
        return float(self._reply(limit))

    def answer(self) -> pa.Table:
        self._pipe.send(("answer",))
        return self._reply(inf)

    def plan(self, query: Query) -> str:
        self._pipe.send(("plan", query))
        return str(self._reply(inf))

    def peak_bytes(self) -> int | None:
        return peak_bytes(self._child.pid)

    def close(self) -> None:
        self._child.kill()
        self._child.join()

    def _reply(self, limit: float) -> Any:
        wait(self._pipe.poll, limit)
        try:
            reply = self._pipe.recv()
        except EOFError:
            raise Failed("the process died") from None
        if isinstance(reply, Failed):
            raise reply
        return reply


def _serve(name: str, setup: Setup, pipe: Connection) -> None:
    try:
        library = importlib.import_module(f".{name}", __package__).Adapter(setup)
        pipe.send(None)
        while True:
            method, *arguments = pipe.recv()
            pipe.send(getattr(library, method)(*arguments))
    except Exception as error:  # noqa: BLE001 - each engine has its own error types
        pipe.send(Failed(str(error)))
