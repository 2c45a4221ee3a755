"""Times each way in and out, on one workload and on ten times as much."""

import gzip
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import grpc

import forms
from common import argument_parser, markdown_table, progress, run
from contenders.server import PROTOBUF, Client, Server, free_address
from sink import sink
from workload import CARGO_SOURCES, Workload

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
JSON = {"Content-Type": "application/json"}
QUERIES = {
    **{table: f"SELECT * FROM {table}" for table in ["llm_calls", "turns", "handoffs", "trees"]},
    **{table: f"SELECT * FROM {table}" for table in ["findings", "activity", "denials"]},
    "spans, no bodies": "SELECT name, max(duration_ms) FROM spans GROUP BY name",
    "spans, with bodies": "SELECT sum(length(attributes)) FROM spans",
    "tree_spans, no bodies": "SELECT depth, count(*) FROM tree_spans GROUP BY depth",
}

Figures = Iterator[tuple[str, float]]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--scale", type=float, default=0.2, help="of the smaller `agent` workload")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    header, columns = ["µs a span"], []
    for scale in [options.scale, 10 * options.scale]:
        workload = Workload.make("agent", scale, options.seed, options.simulate, [CARGO_SOURCES])
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(options.swarm, workload, Path(folder))
            columns.append(dict([*trial.commands(), *trial.ways_in(), *trial.view()]))
        header.append(f"{workload.spans:,} spans")
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    print(markdown_table(header, rows))


class Trial:
    def __init__(self, swarm: Path, workload: Workload, folder: Path) -> None:
        self.swarm, self.workload, self.folder = swarm, workload, folder
        self.shared = f"--store={(folder / 'shared').as_uri()}"

    def commands(self) -> Figures:
        """From a command's start to its end, with no collector running."""
        yield "`import`", self.time("import", self.workload.requests[0].parent)
        for name, query in QUERIES.items():
            yield f"SQL: {name}", self.time("sql", "--format=csv", query)
        with sink() as url:
            yield "`export otlp`", self.time("export", "otlp", "--now", "--endpoint", url)
        yield "`export atif`", self.time("export", "atif", "--output", self.folder / "atif")
        yield "`purge --text`", self.time("purge", "--yes", "--text", self.workload.needle)

    def ways_in(self) -> Figures:
        """The collector's CPU, from listening until all is in Parquet and stitched."""

        def each(encode: Callable[[bytes], bytes]) -> Iterator[bytes]:
            return (encode(request.read_bytes()) for request in self.workload.requests)

        packed = each(lambda request: gzip.compress(request, 1))
        singles = (single for request in each(bytes) for single in forms.one_span_each(request))
        trajectories = (file.read_bytes() for file in (self.folder / "atif").iterdir())
        yield "OTLP/HTTP", self.post("/v1/traces", PROTOBUF, each(bytes))
        yield "with gzip", self.post("/v1/traces", {**PROTOBUF, "Content-Encoding": "gzip"}, packed)
        yield "as JSON", self.post("/v1/traces", JSON, each(forms.as_json))
        yield "one span a request", self.post("/v1/traces", PROTOBUF, singles)
        yield "OTLP/gRPC", self.collect(lambda _, address: call(address, each(bytes)))
        yield "ATIF", self.post("/v1/atif", JSON, trajectories)
        yield "ATOF", self.post("/v1/atof", JSON, each(forms.as_atof))
        yield (
            "OTLP/HTTP, with `--store`",
            self.post("/v1/traces", PROTOBUF, each(bytes), self.shared),
        )

    def view(self) -> Figures:
        yield "a new view's first `traces`", self.time("traces", self.shared)

    def time(self, *arguments: object) -> float:
        progress(" ".join(map(str, arguments)))
        start = time.perf_counter()
        run(self.folder, self.swarm, *arguments, "--data", self.folder / "data")
        return 1e6 * (time.perf_counter() - start) / self.workload.spans

    def post(
        self, path: str, headers: dict[str, str], bodies: Iterable[bytes], *flags: str
    ) -> float:
        def send(address: str, _: str) -> None:
            with closing(Client(address, headers)) as client:
                for body in bodies:
                    client.call(path, body)

        return self.collect(send, *flags)

    def collect(self, send: Callable[[str, str], None], *flags: str) -> float:
        with tempfile.TemporaryDirectory(dir=self.folder) as data:
            http, grpc_address = free_address(), free_address()
            listen = ["--http", http, "--grpc", grpc_address, "--ui", "off"]
            command = [self.swarm, "collect", "--data", data, *listen, *flags]
            with Server(command, http, self.folder) as server:
                send(http, grpc_address)
            status = json.loads(run(self.folder, self.swarm, "store", "--json", "--data", data))
        progress(f"stored {status['records']:,} spans")
        return 1e6 * server.cpu_seconds / int(status["records"])


def call(address: str, requests: Iterable[bytes]) -> None:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        for request in requests:
            channel.unary_unary(EXPORT)(request)


if __name__ == "__main__":
    main()
