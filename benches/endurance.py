"""Watches a collector's memory and files: in a soak, under overload, or as its input grows."""

import itertools
import json
import random
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from common import argument_parser, cpu_seconds_of, markdown_table
from contenders.server import Client, Server, free_address

HEAVY_QUERY = "SELECT count(DISTINCT value) FROM range(100000000)"
QUERIES = [
    "SELECT bot, sum(input_tokens) FROM llm_calls GROUP BY bot",
    "SELECT link, count(*) FROM handoffs WHERE start_time > now() - interval '1 minute' GROUP BY 1",
    "SELECT count(*) FROM findings WHERE time > now() - interval '1 minute'",
]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("trial", choices=["soak", "overload", "growth"])
    parser.add_argument("--minutes", type=int, default=20, help="of the soak")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.trial == "growth":
            growth(options.swarm, Path(name))
            return
        with collector(options.swarm, Path(name)) as running:
            soak(running, options.minutes) if options.trial == "soak" else overload(running)


class Collector:
    def __init__(self, process: int, data: Path, otlp: str, ui: str) -> None:
        self.process, self.data, self.otlp, self.ui = process, data, otlp, ui

    def send(self, body: bytes, content_type: str = "application/json") -> int:
        with closing(HTTPConnection(self.otlp)) as connection:
            connection.request("POST", "/v1/traces", body, {"content-type": content_type})
            return connection.getresponse().status

    def query(self, sql: str) -> None:
        token = (self.data / "operator-token").read_text()
        with closing(Client(self.ui, {"Authorization": f"Bearer {token}"})) as client:
            client.call("/api/sql?format=json", sql.encode())

    def mebibytes(self, field: str) -> int:
        lines = Path(f"/proc/{self.process}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


@contextmanager
def collector(swarm: Path, folder: Path) -> Iterator[Collector]:
    data, otlp, ui = folder / "data", free_address(), free_address()
    command: list[str | Path] = [swarm, "collect", "--data", data, "--http", otlp, "--ui", ui]
    with Server([*command, "--grpc", "off"], otlp, folder) as server:
        running = Collector(server.pid, data, otlp, ui)
        running.send(b"{}")
        yield running


def span(bot: str, trace: int, ids: tuple[int, int], times: tuple[int, int], **facts: Any) -> Any:
    """One resource with one span. `ids` are its own and its parent's."""
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in facts.items()]
    one = {
        "traceId": f"{trace:032x}",
        "spanId": f"{ids[0]:016x}",
        "parentSpanId": f"{ids[1]:016x}" if ids[1] else "",
        "startTimeUnixNano": times[0],
        "endTimeUnixNano": times[1],
        "attributes": attributes,
    }
    name = [{"key": "agent.name", "value": {"stringValue": bot}}]
    return {"resource": {"attributes": name}, "scopeSpans": [{"spans": [one]}]}


def handoff(number: int, message: str, start: int) -> list[Any]:
    """Three spans: a turn, its call, and the turn that answers."""
    turn, call, answer, end = 3 * number + 1, 3 * number + 2, 3 * number + 3, start + 10**9
    arguments = json.dumps({"teammate": "b", "message": message})
    asks = {"openinference.span.kind": "TOOL", "tool.name": "message_teammate"}
    asks |= {"input.value": arguments, "output.value": "ok"}
    answers = {"openinference.span.kind": "LLM", "llm.token_count.prompt": "100"}
    answers |= {"input.value": message, "output.value": "ok"}
    return [
        span("a", turn, (turn, 0), (start, end)),
        span("a", turn, (call, turn), (start, end), **asks),
        span("b", answer, (answer, 0), (start + 10**8, end - 2 * 10**7), **answers),
    ]


def request(resources: Iterator[list[Any]]) -> bytes:
    return json.dumps({"resourceSpans": list(itertools.chain(*resources))}).encode()


def soak(running: Collector, minutes: int) -> None:
    """Ten handoffs of 2 KB a second, and a query every two seconds."""
    rows, numbers, began = [], itertools.count(), time.monotonic()
    for second in range(1, 60 * minutes + 1):
        batch = itertools.islice(numbers, 10)
        body = request(handoff(n, f"{n} " * 400, time.time_ns()) for n in batch)
        assert running.send(body) == 200
        if second % 2 == 0:
            running.query(QUERIES[second // 2 % len(QUERIES)])
        if second % 120 == 0:
            files = sum(path.is_file() for path in running.data.rglob("*"))
            rows.append([str(second // 60), str(running.mebibytes("RssAnon")), str(files)])
        time.sleep(max(0, began + second - time.monotonic()))
    print(markdown_table(["Minute", "Private memory, MiB", "Files"], rows))


def overload(running: Collector) -> None:
    """200 senders, 50 slow ones, four of 60 MB and a query that hits its memory limit, at once."""
    statuses: list[int] = []

    def send(body: bytes, times: int) -> None:
        statuses.extend(running.send(body) for _ in range(times))

    def dawdle() -> None:
        host, port = running.otlp.split(":")
        with socket.create_connection((host, int(port))) as connection, suppress(OSError):
            head = "content-type: application/json\r\ncontent-length: 60000000"
            connection.sendall(f"POST /v1/traces HTTP/1.1\r\nhost: x\r\n{head}\r\n\r\n".encode())
            for _ in range(10):
                connection.sendall(b" " * 20_000)
                time.sleep(1)

    def query() -> None:
        with suppress(Exception):
            running.query(HEAVY_QUERY)

    def sender(first: int, handoffs: int, times: int) -> Callable[[], None]:
        numbers = range(first, first + handoffs)
        body = request(handoff(n, f"{n:09} " * 1000, (10**9 + n) * 10**9) for n in numbers)
        return lambda: send(body, times)

    small = [sender(10 * n, 10, 3) for n in range(200)]
    large = [sender(10_000 * n, 2850, 1) for n in range(1, 5)]
    threads = [threading.Thread(target=job) for job in [query, *small, *large, *[dawdle] * 50]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(f"{statuses.count(200)} of {len(statuses)} requests were stored")
    print(f"peak memory: {running.mebibytes('VmHWM')} MiB")


def with_one_text(count: int) -> list[list[Any]]:
    """Twenty handoffs a second."""
    return [handoff(n, "Again?", 10**18 + n * 5 * 10**7) for n in range(count)]


def in_one_turn(count: int) -> list[list[Any]]:
    """Ten model calls a second."""
    facts = {"openinference.span.kind": "LLM", "llm.token_count.prompt": "100"}
    starts = [10**18 + n * 10**8 for n in range(count)]
    calls = [[span("a", 1, (n, 1), (t, t + 10**7), **facts)] for n, t in enumerate(starts, 2)]
    return [*calls, [span("a", 1, (1, 0), (starts[0], starts[-1] + 10**7))]]


def over_a_shuffled_month(count: int) -> list[list[Any]]:
    step = 30 * 86_400 * 10**9 // count
    handoffs = [handoff(n, f"See to task {n}.", 10**18 + n * step) for n in range(count)]
    random.Random(1).shuffle(handoffs)
    return handoffs


def growth(swarm: Path, folder: Path) -> None:
    """CPU to import, stitch and list the findings, as inputs of awkward shapes grow."""
    rows, counts = [], (1_000, 10_000, 100_000)
    for shape in (with_one_text, in_one_turn, over_a_shuffled_month):
        rows.append([shape.__name__.replace("_", " ")])
        for count in counts:
            file, data = folder / "spans.jsonl", folder / f"{shape.__name__}-{count}"
            file.write_bytes(b"\n".join(request(iter([spans])) for spans in shape(count)))
            seconds = cpu_seconds_of(folder, swarm, "import", "--data", data, file)
            query = "SELECT count(*) FROM findings"
            seconds += cpu_seconds_of(folder, swarm, "sql", "--data", data, query)
            rows[-1].append(f"{seconds:.2f}")
    print(markdown_table(["CPU, s", *(f"{count:,}" for count in counts)], rows))


if __name__ == "__main__":
    main()
