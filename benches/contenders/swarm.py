"""swarm with its defaults: fsync, masking and stitching are on."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from common import cpu_seconds_of, run
from contenders.server import Client, Server, free_address, record_ingest
from report import Measure, Report
from sink import sink

TOKENS = "SELECT bot, sum(input_tokens + output_tokens) AS tokens FROM llm_calls GROUP BY bot"
TOKENS_OF_TURNS = TOKENS.replace("llm_calls", "turns")
P95 = """
    SELECT tool_name, percentile_cont(0.95) WITHIN GROUP (ORDER BY duration_ms) AS p95
    FROM spans WHERE kind = 'tool' GROUP BY tool_name
"""


def measure(report: Report, folder: Path, program: Path) -> None:
    data, otlp, ui = folder / "data", free_address(), free_address()
    command = [program, "collect", "--data", data, "--http", otlp, "--grpc", "off", "--ui", ui]
    with Server(command, otlp, folder) as server:
        server.load(report)
    # A stop has a time limit, and leaves the rest of the stitching to the next read.
    server.cpu_seconds += cpu_seconds_of(folder, program, "traces", "--limit=1", "--data", data)
    record_ingest(report, server)
    report.record_disk(data.rglob("*"))

    with Server(command, otlp, folder) as server:
        server.record_restart(report)
        token = (data / "operator-token").read_text().strip()
        client = Client(ui, {"Authorization": f"Bearer {token}"})
        read_trees(report, client)
        aggregate(report, client)
        if report.workload.has_text:
            search(report, client)
        report.time(Measure.TRACES, lambda: run(folder, program, "traces", "--data", data))
        client.close()
    rebuild(report, folder, program)
    export(report, folder, program)


def read_trees(report: Report, client: Client) -> None:
    trees = report.workload.trees
    reads = [partial(client.call, f"/api/trees/{tree.tree_id}?bodies=true") for tree in trees]
    for tree, reply in zip(trees, report.time_each(Measure.TREE, reads), strict=True):
        turns = [turn_id for turn_id in tree.turn_ids if turn_id.encode() in reply]
        report.check("turns in a tree", turns, tree.turn_ids)
    report.check_tree_sizes(
        count(client, f"tree_spans WHERE tree_id = '{tree.tree_id}'") for tree in trees
    )


def aggregate(report: Report, client: Client) -> None:
    report.check_span_count(count(client, "spans"))
    rows = report.time(Measure.TOKENS, lambda: sql(client, TOKENS))
    report.check_tokens({row["bot"]: row["tokens"] for row in rows})
    rows = report.time(Measure.P95, lambda: sql(client, P95))
    report.check_p95({row["tool_name"]: row["p95"] for row in rows})
    key, value = report.workload.filter
    filtered = f"spans WHERE attributes->>'{key}' = '{value}'"
    report.check_filtered(report.time(Measure.FILTER, lambda: count(client, filtered)))


def search(report: Report, client: Client) -> None:
    workload = report.workload
    reply = report.time(Measure.SEARCH, lambda: client.call(f"/api/trees?search={workload.needle}"))
    found = sorted(tree["tree_id"] for tree in json.loads(reply)["trees"])
    report.check("trees found", found, workload.needle_tree_ids)


def rebuild(report: Report, folder: Path, program: Path) -> None:
    data = f"--data={folder / 'data'}"
    for file in (folder / "data").glob("index.sqlite*"):
        file.unlink()
    time_command(report, Measure.REBUILD, folder, program, "traces", data)
    rows = json.loads(run(folder, program, "sql", "--format=json", TOKENS_OF_TURNS, data))
    report.check_tokens({row["bot"]: row["tokens"] for row in rows})


def export(report: Report, folder: Path, program: Path) -> None:
    unsent = {turn_id for tree in report.workload.trees for turn_id in tree.turn_ids}

    def receive(request: bytes) -> None:
        unsent.difference_update([it for it in unsent if it.encode() in request])

    with sink(receive) as url:
        command = ["export", "otlp", "--now", "--endpoint", url, "--data", folder / "data"]
        time_command(report, Measure.EXPORT, folder, program, *command)
    report.check("turns not exported", unsent, set())


def time_command(report: Report, measure: Measure, folder: Path, *command: object) -> None:
    """With no collector running, a command does all its work itself."""
    report.figures[measure] = 1e6 * cpu_seconds_of(folder, *command) / report.workload.spans


def count(client: Client, rows: str) -> int:
    return int(sql(client, f"SELECT count(*) AS n FROM {rows}")[0]["n"])


def sql(client: Client, query: str) -> list[dict[str, Any]]:
    return list(json.loads(client.call("/api/sql?format=json", query.encode())))
