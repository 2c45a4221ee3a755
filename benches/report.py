"""One contender's figures on one workload, and any answer that it got wrong."""

import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TypeVar

from workload import Workload

REPEATS = 5
# ClickHouse estimates a percentile from a sample.
P95_TOLERANCE = 0.05

Answer = TypeVar("Answer")


class Measure(Enum):
    """Less is better in each."""

    INGEST = "Ingest CPU, µs a span"
    INGEST_WALL = "Ingest time to the last reply, µs a span"
    REFUSED = "Requests refused and sent again"
    DISK = "Disk, bytes a span"
    PEAK = "Peak memory under load, MiB"
    IDLE = "Private memory when idle, MiB"
    RESTART = "Listening after a restart, ms"
    TREE = "One tree with content, ms"
    TOKENS = "Tokens by bot, CPU ms"
    P95 = "p95 by tool, CPU ms"
    FILTER = "A filter on one attribute, CPU ms"
    SEARCH = "Search, ms"
    TRACES = "`swarm traces`, ms"
    REBUILD = "Rebuilding the index, CPU µs a span"
    EXPORT = "Export as OTLP, CPU µs a span"


CPU_MEASURES = {Measure.TOKENS, Measure.P95, Measure.FILTER}


def cpu_seconds(pid: int) -> float:
    """Reads Linux's CPU clocks, which are finer than the 10 ms ticks in /proc.

    Living children count too, since swarm runs SQL in one.
    """
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return time.clock_gettime(~pid << 3 | 2) + sum(map(cpu_seconds, children))


@dataclass
class Report:
    workload: Workload
    pid: int = field(default_factory=os.getpid)
    """The process that answers the queries."""
    figures: dict[Measure, float] = field(default_factory=dict)
    disagreements: list[str] = field(default_factory=list)

    def time_each(self, measure: Measure, queries: Iterable[Callable[[], Answer]]) -> list[Answer]:
        """Records the median. The first query is a warm-up."""
        clock: Callable[[], float]
        clock = partial(cpu_seconds, self.pid) if measure in CPU_MEASURES else time.perf_counter
        answers, seconds = [], []
        for query in queries:
            start = clock()
            answers.append(query())
            seconds.append(clock() - start)
        if len(seconds) > 1:
            self.figures[measure] = 1e3 * statistics.median(seconds[1:])
        return answers

    def time(self, measure: Measure, query: Callable[[], Answer]) -> Answer:
        return self.time_each(measure, [query] * (1 + REPEATS))[-1]

    def record_disk(self, files: Iterable[Path]) -> None:
        size = sum(path.stat().st_size for path in files if path.is_file())
        self.figures[Measure.DISK] = size / self.workload.spans

    def check(self, what: str, answer: object, expected: object) -> None:
        if answer != expected:
            self.disagreements.append(f"{what}: got {answer}, expected {expected}")

    def check_span_count(self, count: int) -> None:
        self.check("spans stored", count, self.workload.spans)

    def check_tree_sizes(self, sizes: Iterable[int]) -> None:
        self.check("spans in each tree", list(sizes), [tree.spans for tree in self.workload.trees])

    def check_tokens(self, by_bot: Mapping[str, int]) -> None:
        self.check("tokens by bot", by_bot, self.workload.tokens_by_bot)

    def check_tokens_by_service(self, by_service: Iterable[tuple[str, int]]) -> None:
        self.check_tokens({name.removeprefix("hermes-"): count for name, count in by_service})

    def check_filtered(self, count: int) -> None:
        self.check("spans in the filter", count, self.workload.spans_in_filter)

    def check_p95(self, by_tool: Mapping[str, float]) -> None:
        expected = self.workload.p95_ms_by_tool
        is_close = by_tool.keys() == expected.keys() and all(
            math.isclose(by_tool[tool], ms, rel_tol=P95_TOLERANCE) for tool, ms in expected.items()
        )
        if not is_close:
            self.check("p95 by tool", by_tool, expected)

    def check_found_traces(self, trace_ids: Iterable[str]) -> None:
        self.check("traces found", sorted(set(trace_ids)), self.workload.needle_trace_ids)
