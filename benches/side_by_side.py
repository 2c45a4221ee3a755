"""Runs swarm and each installed peer on the same workloads, and checks their answers."""

import importlib
import importlib.util
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import TARGET, argument_parser, markdown_table, progress
from report import Measure, Report
from workload import CARGO_SOURCES, NAMES, Workload

SERVERS = ["mira", "otlp2parquet"]
LIBRARIES = {"duckdb": "duckdb", "clickhouse": "chdb"}
PEERS = [*SERVERS, *LIBRARIES]


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="none if empty")
    parser.add_argument("--text", nargs="+", type=Path, default=[CARGO_SOURCES])
    parser.add_argument("--keep", action="store_true", help="keep the stores and logs")
    options = parser.parse_args()

    programs = {"swarm": options.swarm, **installed(options.peers)}
    agree = True
    for name in options.workloads:
        workload = Workload.make(name, options.scale, options.seed, options.simulate, options.text)
        reports = {
            contender: measure_apart(contender, program, workload, options.keep)
            for contender, program in programs.items()
        }
        print_reports(workload, reports)
        agree &= not any(report.disagreements for report in reports.values())
    return 0 if agree else 1


def installed(peers: list[str]) -> dict[str, Path]:
    """The program that runs each peer: its own, or this Python for a library."""
    path = os.pathsep.join([str(TARGET / "peers/bin"), *os.get_exec_path()])
    programs = {}
    for peer in peers:
        if peer in LIBRARIES and importlib.util.find_spec(LIBRARIES[peer]):
            programs[peer] = Path(sys.executable)
        elif peer in SERVERS and (program := shutil.which(peer, path=path)):
            programs[peer] = Path(program)
        else:
            progress(f"{peer} is not installed")
    return programs


def measure_apart(contender: str, program: Path, workload: Workload, keep: bool) -> Report:
    """Uses a new process, as Linux counts a parent's peak memory into its child's."""
    folder = Path(tempfile.mkdtemp(prefix=f"bench-{workload.name}-{contender}-", dir=TARGET))
    progress(f"{workload.name}: {contender}" + (f" in {folder}" if keep else ""))
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, contender, program, workload, folder).result()
    finally:
        if not keep:
            shutil.rmtree(folder)


def measure(contender: str, program: Path, workload: Workload, folder: Path) -> Report:
    report = Report(workload)
    module = importlib.import_module(f"contenders.{contender}")
    module.measure(report, folder, *([] if contender in LIBRARIES else [program]))
    return report


def print_reports(workload: Workload, reports: dict[str, Report]) -> None:
    size = sum(request.stat().st_size for request in workload.requests)
    print(
        f"### {workload.name}: {workload.spans:,} spans of {size // workload.spans:,} bytes "
        f"in {len(workload.requests):,} requests\n"
    )
    rows = []
    for measure in Measure:
        ours, *theirs = figures = [report.figures.get(measure) for report in reports.values()]
        best = min((figure for figure in theirs if figure is not None), default=None)
        if ours is not None or best is not None:
            ratio = f"{ours / best:.2f}" if ours and best else ""
            rows.append([measure.value, *map(cell, figures), ratio])
    print(markdown_table(["Measure", *reports, "swarm / best peer"], rows), end="\n\n")
    wrong = [f"- {name}, {text}" for name, it in reports.items() for text in it.disagreements]
    print("\n".join(["Wrong answers:", *wrong]) if wrong else "All answers agree.", end="\n\n")


def cell(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


if __name__ == "__main__":
    sys.exit(main())
