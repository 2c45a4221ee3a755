"""Runs the manual's DuckDB views in the current folder, and prints a query's rows as JSON."""

import json
import re
import sys
from pathlib import Path

import duckdb

manual = Path(__file__).parents[2] / "docs" / "sql.md"
section = manual.read_text().split("## Reading the files in DuckDB")[1]
database = duckdb.connect(config={"autoinstall_known_extensions": False})
for statements in re.findall(r"```sql\n(.*?)```", section, re.DOTALL):
    database.execute(statements)
result = database.sql(sys.argv[1])
print(json.dumps([dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]))
