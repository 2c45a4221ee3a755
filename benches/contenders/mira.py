"""Mira, measured once it has rewritten every block to its compact form."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contenders.server import Client, Server, free_address, record_ingest
from report import Measure, Report
from workload import GEN_AI, Tree

BLOCKS_PER_SWEEP = 8


def measure(report: Report, folder: Path, program: Path) -> None:
    data, address = folder / "data", free_address()
    command = [program, "--http", address, "--grpc", free_address(), "--data-dir", data]
    start = partial(Server, [*command, "--retention", "36500d"], address, folder)
    with start() as server:
        server.load(report)
    record_ingest(report, server, *compact(start, data))
    # Its log is left out: it drops that by itself, later.
    report.record_disk((data / "traces").rglob("*"))

    with start() as server:
        server.record_restart(report)
        client = Client(address, {"Content-Type": "application/json"})
        reads = [partial(read_tree, client, tree) for tree in report.workload.trees]
        trees = report.time_each(Measure.TREE, reads)
        report.check_tree_sizes(map(count_spans, trees))
        # It searches one attribute at a time, and only this dialect has its prompts in one.
        if report.workload.has_text and report.workload.dialects == [GEN_AI]:
            term = {"attr": GEN_AI.prompt_prefix, "contains": report.workload.needle}
            reply = report.time(Measure.SEARCH, lambda: query(client, term))
            report.check_found_traces(row["trace_id"] for row in json.loads(reply)["rows"])
        client.close()


def compact(start: Callable[[], Server], data: Path) -> list[Server]:
    """Mira compacts a few old blocks when it starts and then each minute, so restart it."""
    lives = []
    while hot := hot_blocks(data):
        with start() as server:
            server.wait_until(partial(has_swept, data, hot))
        lives.append(server)
    return lives


def has_swept(data: Path, hot_before: int) -> bool:
    return hot_blocks(data) <= max(0, hot_before - BLOCKS_PER_SWEEP)


def hot_blocks(data: Path) -> int:
    return sum(not (block / "cold").exists() for block in data.glob("traces/*/*"))


def read_tree(client: Client, tree: Tree) -> list[bytes]:
    return [query(client, {"field": "trace_id", "eq": trace_id}) for trace_id in tree.trace_ids]


def count_spans(replies: list[bytes]) -> int:
    """Mira keeps the open copy of a span too."""
    return len({row["span_id"] for reply in replies for row in json.loads(reply)["rows"]})


def query(client: Client, term: dict[str, str]) -> bytes:
    document = {"signal": "traces", "from": 0, "to": "now", "where": [term], "limit": 10_000}
    return client.call("/api/v1/query", json.dumps(document).encode())
