"""The command line behind `benches/compare`."""

import argparse
import os
import shlex
import sys
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from time import perf_counter

from . import cluster, differential, report
from .cases import OURS, Case, catalogue
from .engines import horizon
from .measure import Bench, Options
from .results import RIVALS, Results, conditions

ROOT = Path(__file__).parents[2]
ACTIONS = {
    "run": "time the cases, check their answers and write the results file",
    "report": "write the results file's tables and chart into docs/ and the README",
    "generate": "write the cases' data files",
    "command": "print the command that runs each case on our engine alone",
    "plan": "print each engine's plan for each case",
    "cluster": "time markouts on one and two workers, with the release shell",
    "differential": "run random joins on our engine and on QuestDB",
}


def main() -> int:
    arguments = _parser().parse_intermixed_args()
    options = Options(
        arguments.data.resolve(),
        arguments.seed,
        arguments.scale,
        arguments.threads,
        arguments.patience,
        arguments.timeout,
    )
    options.folder.mkdir(parents=True, exist_ok=True)
    if arguments.action == "differential":
        return differential.run(options, arguments.joins)
    if arguments.action == "report":
        report.publish(Results.read(arguments.results), ROOT / "docs")
        return 0
    if arguments.action == "cluster":
        arguments.cases = cluster.WORKLOADS
        return cluster.run(_select(arguments), options)
    cases = _select(arguments)
    if arguments.action == "run":
        return _run(cases, options, arguments.results)
    for case in cases:
        setup = options.setup(case, OURS)
        if arguments.action == "command":
            file = options.folder / f"{case.name.replace('/', '.')}.sql"
            file.write_text(horizon.sql(case.query))
            print(shlex.join([*horizon.command(setup), f"--file={file}"]))
        elif arguments.action == "plan":
            with closing(Bench(options)) as bench:
                for trial in case.trials:
                    plan = bench.engine(case, trial).plan(case.query)
                    print(f"{case.name}, {trial.label}:\n{plan}\n")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "benches/compare",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        description="\n".join(f"{name:14}{text}" for name, text in ACTIONS.items()),
    )
    add = parser.add_argument
    add("action", choices=ACTIONS)
    add(
        "cases",
        nargs="*",
        default=["*"],
        metavar="SUITE[/WORKLOAD[/SOURCE]]",
        help="the cases to take, with * for any; all by default",
    )
    add("--engine", action="append", choices=["horizon", *RIVALS], help="repeatable")
    add("--data", type=Path, default=ROOT / "target/bench-data", help="keeps the files")
    add("--results", type=Path, default=ROOT / "benches/results.json")
    add("--seed", type=int, default=1)
    add("--scale", type=float, default=1.0, help="multiplies every table's rows")
    add("--threads", type=int, default=os.cpu_count())
    add(
        "--patience",
        type=float,
        default=2.0,
        help="stop a rival at this multiple of the best rival's time (inf: never)",
    )
    add("--timeout", type=float, default=120, help="stop any run after so many seconds")
    add("--joins", type=int, default=1000, help="how many, for differential")
    add("--ticks", type=Path, default=os.environ.get("HORIZON_TICKS"), help="for study")
    add(
        "--reference-cases",
        type=Path,
        default=os.environ.get("HORIZON_CASES"),
        help="the folder that holds study/horizon.sql and study/duckdb.sql",
    )
    return parser


def _select(arguments: argparse.Namespace) -> list[Case]:
    def wanted(name: str) -> bool:
        return any(fnmatch(f"{name}/", f"{pattern}/*") for pattern in arguments.cases)

    if wanted("study/study") and not (arguments.ticks and arguments.reference_cases):
        print("skipping the study: set HORIZON_TICKS and HORIZON_CASES", file=sys.stderr)
    engines = arguments.engine or ["horizon", *RIVALS]
    cases = [
        replace(case, trials=trials)
        for case in catalogue(arguments.ticks, arguments.reference_cases)
        if wanted(case.name)
        if (trials := tuple(t for t in case.trials if t.engine in engines))
    ]
    if not cases:
        sys.exit("no case matches: docs/benchmarks.md lists the suites and workloads")
    return cases


def _run(cases: list[Case], options: Options, path: Path) -> int:
    """Replaces these cases in the results file, and keeps others run under the same conditions."""
    results = Results(conditions(options.threads, options.scale, options.seed))
    if path.exists() and (stored := Results.read(path)).conditions == results.conditions:
        results = stored
    failed = False
    with closing(Bench(options)) as bench:
        for case in cases:
            start = perf_counter()
            row = results.cases[case.name] = bench.measure(case)
            results.write(path)
            elapsed = perf_counter() - start
            print(f"{case.name} ({elapsed:.0f} s): {report.summary(row)}", flush=True)
            for label, result in row.items():
                if result.failure:
                    print(f"  {label}: {result.failure}", flush=True)
                    failed |= label not in RIVALS or result.failure != "out of memory"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
