"""Writes a results file into the marked places of `docs/benchmarks.md`."""

import re
from collections.abc import Callable, Iterator
from math import inf
from pathlib import Path

from .cases import OURS
from .results import RIVALS, Measurement, Results, Row, best_rival, speedup

#: A column's text for one case.
Cell = Callable[[Row], str]
ABSENT = "–"


def publish(results: Results, docs: Path) -> None:
    from . import chart  # Matplotlib is slow to import.

    sections = _sections(results)
    _fill(docs / "benchmarks.md", sections)
    _fill(docs.parent / "README.md", {"headline": sections["headline"]})
    chart.draw(results, docs / "benchmarks.svg")
    print(sections["headline"])


def _fill(page: Path, sections: dict[str, str]) -> None:
    text = page.read_text()
    for name, body in sections.items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        after = re.search(f"<!-- /{name} -->.*", rest, re.DOTALL)
        if not after:
            raise ValueError(f"{page} lacks the markers <!-- {name} --> <!-- /{name} -->")
        text = f"{before}{opening}{body}\n{after[0]}"
    page.write_text(text)


def summary(row: Row) -> str:
    times = ", ".join(f"{label} {_time(result)}" for label, result in row.items())
    return f"{times} ms; ratio {_ratio(row)}"


def _sections(results: Results) -> dict[str, str]:
    def table(suite: str, columns: dict[str, Cell], source: str = "", having: str = "") -> str:
        rows = results.select(suite, source)
        return _table({n: r for n, r in rows.items() if not having or having in r}, columns)

    files = ("polars", "duckdb", "clickhouse")
    peak = {
        "Our peak, MiB": _of(OURS.label, _peak),
        "Best rival's peak, MiB": _rival_peak,
    }
    scans = {"Adaptive": OURS.label, "Backward": "backward", "Forward": "forward"}
    study = {s: results.select("study", s).get("study") for s in ("undeclared", "parquet")}
    return {
        "conditions": results.conditions,
        "headline": _headline(results),
        "memory": table("markouts", _against(*RIVALS), "memory"),
        "parquet": table("markouts", _against(*files) | peak, "parquet"),
        "scans": table(
            "markouts",
            {name: _of(label, _spread) for name, label in scans.items()}
            | {"Adaptive ÷ better forced": _quotient(OURS.label, "backward", "forward")},
            "memory",
            having="forward",
        ),
        "variants": table("variants", _against(*files) | peak),
        "threads": table(
            "markouts",
            {
                "One thread": _of("one thread"),
                "All threads": _of(OURS.label),
                "Gain": _quotient("one thread", OURS.label),
            },
            "memory",
            having="one thread",
        ),
        "scaling": _scaling(results.select("scaling")),
        "asof": _asof(results.select("asof")),
        "study": _table({source: row for source, row in study.items() if row}, _against("duckdb")),
        "windows": table(
            "windows",
            _against("polars", "duckdb")
            | {
                "Ours, undeclared": _of("undeclared"),
                "Ratio, undeclared": lambda row: _ratio(row, "undeclared"),
            },
        ),
        "limits": table(
            "limits",
            {
                "Unlimited": _of(OURS.label),
                "Limited": _of("limited"),
                "Limited ÷ unlimited": _quotient("limited", OURS.label),
                "Unlimited peak, MiB": _of(OURS.label, _peak),
                "Limited peak, MiB": _of("limited", _peak),
            },
        ),
        "streams": table(
            "streams",
            {
                "Stream": _of(OURS.label),
                "Stream's peak, MiB": _of(OURS.label, _peak),
                "Table": _of("table"),
            },
        ),
        "cancellation": _cancellation(results),
        "checks": _checks(results),
    }


def _headline(results: Results) -> str:
    memory, parquet = (results.select("markouts", s) for s in ("memory", "parquet"))
    names = list(memory | parquet)
    lines = [
        [source, *(_ratio(rows.get(name, {})) for name in names)]
        for source, rows in (("From memory", memory), ("From Parquet", parquet))
    ]
    return _markdown(["", *names], lines)


def _scaling(rows: dict[str, Row]) -> str:
    pairs = {
        name.removesuffix("-x1"): {"1": row[OURS.label], "10": tenfold[OURS.label]}
        for name, row in rows.items()
        if OURS.label in row and OURS.label in (tenfold := rows.get(f"{name}0", {}))
    }
    columns = {"Base": _of("1"), "Tenfold": _of("10"), "Cost": _quotient("10", "1")}
    return _table(pairs, columns)


def _asof(rows: dict[str, Row]) -> str:
    for name, row in rows.items():
        default = rows.get(f"default-{name.partition('-')[2]}", {})
        rows[name] = row | {"default": default.get(OURS.label, Measurement())}
    cost = {"Ours ÷ our default": _quotient(OURS.label, "default")}
    return _table(rows, _against("polars", "duckdb") | cost)


def _cancellation(results: Results) -> str:
    slowest: dict[str, tuple[float, str]] = {}
    for name, row in results.cases.items():
        suite, _, rest = name.partition("/")
        if seconds := row.get(OURS.label, Measurement()).cancel_seconds:
            slowest[suite] = max(slowest.get(suite, (0, "")), (seconds, rest))
    lines = [[suite, _ms(seconds), case] for suite, (seconds, case) in slowest.items()]
    return _markdown(["Suite", "Slowest to stop", "On"], lines)


def _checks(results: Results) -> str:
    def exceptions() -> Iterator[str]:
        for name, row in results.cases.items():
            for label, result in row.items():
                if result.failure:
                    yield f"- `{name}`, {label}: {result.failure.splitlines()[0]}"
                elif label == OURS.label and result.seconds and not result.confirmations:
                    yield f"- `{name}`: no second answer to compare with"

    agreed = sum(
        row.get(OURS.label, Measurement()).confirmations > 0 for row in results.cases.values()
    )
    lead = f"A second answer confirmed ours in {agreed} of {len(results.cases)} cases."
    return "\n".join([lead, "", *exceptions()]).rstrip()


def _against(*rivals: str) -> dict[str, Cell]:
    times = {RIVALS[name]: _of(name) for name in rivals}
    return {"Ours": _of(OURS.label), **times, "Ratio": _ratio}


def _time(result: Measurement) -> str:
    if result.failure:
        return "failed"
    return f"> {_ms(result.stopped_at)}" if result.stopped_at else _ms(result.best)


def _spread(result: Measurement) -> str:
    """Leaves out the warm-up."""
    timed = result.seconds[1:]
    if result.failure or len(timed) < 2:
        return _time(result)
    return f"{_ms(min(timed))} to {_ms(max(timed))}"


def _peak(result: Measurement) -> str:
    return f"{result.peak_bytes / 2**20:,.0f}" if result.peak_bytes else ABSENT


def _rival_peak(row: Row) -> str:
    best = (row[n] for n in RIVALS if n in row and row[n].best == best_rival(row))
    return _peak(next(best, Measurement()))


def _of(label: str, text: Callable[[Measurement], str] = _time) -> Cell:
    return lambda row: text(row[label]) if label in row else ABSENT


def _quotient(label: str, *others: str) -> Cell:
    def cell(row: Row) -> str:
        time, *times = (row.get(name, Measurement()).best for name in (label, *others))
        return f"{time / min(times):.2f}" if inf not in (time, min(times)) else ABSENT

    return cell


def _ratio(row: Row, label: str = OURS.label) -> str:
    ratio = speedup(row, label)
    return f"**{ratio:.{2 if ratio < 2 else 1}f}×**" if ratio else ABSENT


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"


def _table(rows: dict[str, Row], columns: dict[str, Cell]) -> str:
    lines = [[name, *(cell(row) for cell in columns.values())] for name, row in rows.items()]
    return _markdown(["", *columns], lines)


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    if not lines:
        return "Not measured."
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))
