"""otlp2parquet with batching off, so that a reply means the file is synced. It has no queries."""

from pathlib import Path

from contenders.server import Server, free_address, record_ingest
from report import Report


def measure(report: Report, folder: Path, program: Path) -> None:
    data, address = folder / "data", free_address()
    data.mkdir()
    settings = {
        "OTLP2PARQUET_LISTEN_ADDR": address,
        "OTLP2PARQUET_STORAGE_BACKEND": "fs",
        "OTLP2PARQUET_STORAGE_PATH": str(data),
        "OTLP2PARQUET_BATCH_ENABLED": "false",
    }
    with Server([program], address, folder, settings) as server:
        server.load(report)
    record_ingest(report, server)
    report.record_disk(data.rglob("*"))
