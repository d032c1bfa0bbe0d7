"""Tables and SQL."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import cast

import pyarrow as pa

from . import _native
from ._native import HorizonError
from ._offsets import Offset, is_numpy_duration, nanoseconds
from ._progress import ProgressLine, is_watched
from ._result import Result
from ._sources import Source, source_of


class Session:
    """Named tables, settings, and the threads that run queries on them.

    Args:
        threads: How many threads run queries. The default is one for each core.
        memory_limit: Bytes, or text such as "8G", that queries may hold before they spill to
            disk. The default is two thirds of the machine's or container's memory.
        progress: Whether long queries show progress on stderr. By default they do in a terminal
            or a notebook.
        workers: The addresses of `horizon worker` processes that run large file scans. The
            environment variable HORIZON_TOKEN holds their shared secret.
        tls_ca: A PEM file with the authority that signed the workers' certificates.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        progress: bool | None = None,
        workers: str | Sequence[str] = (),
        tls_ca: str | os.PathLike[str] | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise HorizonError(f"threads must be at least 1, not {threads}")
        shown = is_watched() if progress is None else progress
        self._native = _native.Session(
            threads,
            None if memory_limit is None else str(memory_limit),
            ProgressLine() if shown else None,
            workers.split(",") if isinstance(workers, str) else list(workers),
            None if tls_ca is None else os.fspath(tls_ca),
        )

    def read(
        self,
        path: str | os.PathLike[str],
        **csv: str | int | bool | Mapping[str, str],
    ) -> Result:
        """Opens a Parquet, CSV, JSON Lines or Arrow file, folder, glob or s3:// address.

        A path can be passed wherever a table can. This is for a CSV file that needs an option:
        `delimiter`, `skip_rows`, `has_header`, `decimal`, `timestamp_format`, or `types` such as
        `{"symbol": "text"}`.
        """
        options = []
        for name, value in csv.items():
            if isinstance(value, Mapping):
                options += [(name, f"{column}:{kind}") for column, kind in value.items()]
            else:
                options.append((name, str(value)))
        return Result(self._native.open(os.fspath(path), options))

    def register(
        self,
        name: str,
        source: Source,
        sorted_by: str | None = None,
        **csv: str | int | bool | Mapping[str, str],
    ) -> None:
        """Makes `source` the table `name`, in place of any that had the name.

        Args:
            name: As it is written in SQL, so in lower case unless it is in double quotes.
            source: A path; a pandas, Polars or PyArrow table; a `Result`; or anything else with
                `__arrow_c_stream__`. A pandas `DatetimeIndex` becomes a column, named `ts` if it
                has no name.
            sorted_by: A time column in whose order the rows are. The order is checked, the table
                is held in memory, and joins and windows on it are faster.
            csv: Options for a CSV path, as for `read`.
        """
        if csv:
            if not isinstance(source, str | os.PathLike):
                raise TypeError(f"{next(iter(csv))} is an option for a CSV path, not for a table")
            source = self.read(source, **csv)
        table = source_of(source, self._native)
        if sorted_by is None:
            frame = table.frame(self._native)
        else:
            frame = self._native.load(table.arrow(table.names), table.find(sorted_by, name))
        self._native.register(name, frame)

    def deregister(self, name: str) -> None:
        """Forgets the table `name`, if there is one."""
        self._native.register(name, None)

    def sql(
        self, query: str, params: Sequence[object] | Mapping[str, object] | None = None
    ) -> Result:
        """Plans a query, or runs a statement such as `CREATE`, `SET` or `COPY`.

        Args:
            query: DataFusion's SQL, with `HORIZON JOIN` and `ASOF JOIN`.
            params: A sequence of values for `$1`, `$2` and so on, or a mapping for `$name`.
        """
        if isinstance(params, str | bytes):
            raise TypeError("params must be a sequence or a mapping of values, not one text")
        if params is not None and not isinstance(params, Mapping):
            params = {str(place): value for place, value in enumerate(params, 1)}
        return Result(self._native.sql(query, parameter_row(params) if params else None))


def parameter_row(params: Mapping[str, object]) -> pa.Table:
    """The values as a table of one row, in types that keep their nanoseconds."""
    return pa.table({name: _one_value(value) for name, value in params.items()})


def _one_value(value: object) -> pa.Array:
    if isinstance(value, list | tuple) and value:
        items = [_one_value(item) for item in value]
        common = pa.unify_schemas(
            [pa.schema({"item": item.type}) for item in items], promote_options="permissive"
        )
        value = pa.concat_arrays([item.cast(common.types[0]) for item in items])
    elif getattr(value, "ndim", 0) == 1:
        value = pa.array(value)
    if isinstance(value, pa.Array):
        return pa.ListArray.from_arrays([0, len(value)], value)
    if hasattr(value, "to_timedelta64") or is_numpy_duration(value):
        return pa.array([nanoseconds(cast("Offset", value))], pa.duration("ns"))
    if getattr(value, "nanosecond", 0):
        return pa.array([value], pa.timestamp("ns", pa.scalar(value).type.tz))
    return pa.array([value])


@functools.cache
def _shared_session(process: int) -> Session:
    """One for each process, since a forked child has none of its parent's threads."""
    return Session()


def native_session(session: Session | None) -> _native.Session:
    """The engine of `session`, or of the one that functions share when they are given none."""
    return (session or _shared_session(os.getpid()))._native
