"""DuckDB on sorted zstd Parquet with a column for each attribute."""

from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from contenders.rows import Row, batches
from report import Measure, Report
from workload import GEN_AI, Tree, Workload


def measure(report: Report, folder: Path) -> None:
    workload, file = report.workload, folder / "spans.parquet"
    columns = write(workload, file)
    report.record_disk([file])

    database = duckdb.connect()
    database.execute("SET parquet_metadata_cache = true")
    database.read_parquet(str(file)).create_view("spans")

    def rows(query: str) -> list[Any]:
        return database.execute(query).fetchall()

    def tree_size(tree: Tree) -> int:
        # With IN, it would decode the text of every row.
        reads = (f"SELECT * FROM spans WHERE trace_id = '{it}'" for it in tree.trace_ids)
        return int(database.sql(" UNION ALL ".join(reads)).to_arrow_table().num_rows)

    report.check_span_count(rows("SELECT count(*) FROM spans")[0][0])
    reads = [partial(tree_size, tree) for tree in workload.trees]
    report.check_tree_sizes(report.time_each(Measure.TREE, reads))

    total = " + ".join(f'coalesce("{key}", 0)' for it in workload.dialects for key in it.tokens)
    tokens = f'SELECT "service.name", sum({total}) FROM spans GROUP BY 1'
    report.check_tokens_by_service(report.time(Measure.TOKENS, partial(rows, tokens)))
    tools = ", ".join(f'"{dialect.tool}"' for dialect in workload.dialects)
    p95 = f"""
        SELECT coalesce({tools}) AS tool, quantile_cont(duration_ns, 0.95) / 1e6
        FROM spans WHERE tool IS NOT NULL GROUP BY tool
    """
    report.check_p95(dict(report.time(Measure.P95, partial(rows, p95))))
    key, value = workload.filter
    filtered = f"""SELECT count(*) FROM spans WHERE "{key}" = '{value}'"""
    report.check_filtered(report.time(Measure.FILTER, partial(rows, filtered))[0][0])
    if workload.has_text:
        prefixes = tuple(dialect.prompt_prefix for dialect in workload.dialects)
        prompts = [column for column in columns if column.startswith(prefixes)]
        matches = " OR ".join(f"contains(\"{column}\", '{workload.needle}')" for column in prompts)
        search = f"SELECT DISTINCT trace_id FROM spans WHERE {matches}"
        found = report.time(Measure.SEARCH, partial(rows, search))
        report.check_found_traces(trace_id for (trace_id,) in found)


def write(workload: Workload, file: Path) -> list[str]:
    """Sorts so that repeated text is close together, or with no text, for finding a trace."""
    table = pa.concat_tables(map(typed, batches(workload)), promote_options="permissive")
    session = "gen_ai.conversation.id" if workload.dialects == [GEN_AI] else "trace_id"
    order = ["service.name", session] if workload.has_text else ["trace_id"]
    table = table.sort_by([(column, "ascending") for column in [*order, "start_ns"]])
    row_group_size = 1_024 if workload.has_text else 16_384
    pq.write_table(table, file, row_group_size, compression="zstd", compression_level=3)
    return list(table.column_names)


def typed(batch: list[Row]) -> pa.Table:
    flat = [{**row.pop("resource"), **row.pop("attributes"), **row} for row in batch]
    table = pa.Table.from_struct_array(pa.array(flat))
    # A column of plain strings ends at 2 GB.
    large = [
        it.with_type(pa.large_string()) if it.type == pa.string() else it for it in table.schema
    ]
    return table.cast(pa.schema(large))
