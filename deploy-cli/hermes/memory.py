"""Packs or unpacks what a bot has learned, as a tar archive on standard output or input.

Usage: memory.py pack NAME... | unpack   Each NAME is a file or a folder in Hermes' home.

A database travels as its rows, in JSON. The host can then mask them as text, and never opens a
database that a bot made. Deleted rows, which linger in the file itself, stay behind.
"""

import io
import json
import os
import sqlite3
import sys
import tarfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

ROWS = ".rows.json"
TRANSIENT = ("-wal", "-shm", "-journal", ".lock", ".pyc")
LOCK_TIMEOUT_SECONDS = 60


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def dump(path: Path) -> bytes:
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        database.execute("BEGIN")  # So that every table is read as of one moment.
        kinds = {row[1]: row[2] for row in database.execute("PRAGMA main.table_list")}
        content: dict[str, Any] = {"before": [], "tables": {}, "after": []}
        content["version"] = database.execute("PRAGMA user_version").fetchone()[0]
        schema = "SELECT type, name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
        for kind, name, sql in database.execute(schema).fetchall():
            # A search index keeps pieces of its text in shadow tables, and refills them itself.
            if kinds.get(name) == "shadow":
                continue
            content["before" if kind in ("table", "view") else "after"].append(sql)
            if kind == "table":
                described = database.execute(f"PRAGMA table_info({quoted(name)})")
                columns = ["rowid"] * (kinds[name] == "virtual") + [row[1] for row in described]
                query = f"SELECT {', '.join(map(quoted, columns))} FROM {quoted(name)}"
                rows = database.execute(query).fetchall()
                content["tables"][name] = {"columns": columns, "rows": rows}
    text = json.dumps(content, ensure_ascii=False, default=lambda blob: [blob.decode("latin-1")])
    return text.encode()


def load(rows: bytes) -> sqlite3.Connection:
    content, database = json.loads(rows), sqlite3.connect("")
    database.executescript(";\n".join(content["before"]))
    for name, table in content["tables"].items():
        columns, marks = map(quoted, table["columns"]), "?" * len(table["columns"])
        database.executemany(
            f"INSERT INTO {quoted(name)} ({', '.join(columns)}) VALUES ({', '.join(marks)})",
            ([cell_of(value) for value in row] for row in table["rows"]),
        )
    version = f"PRAGMA user_version = {int(content['version'])}"
    database.executescript(";\n".join([*content["after"], version]))
    return database


def cell_of(value: Any) -> Any:
    return value[0].encode("latin-1") if isinstance(value, list) else value


def files_in(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.name.endswith(TRANSIENT):
        return
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from files_in(child)
    elif path.is_file():
        yield path


def pack(home: Path, names: list[str], output: IO[bytes]) -> None:
    with tarfile.open(fileobj=output, mode="w|") as archive:
        for path in (path for name in names for path in files_in(home / name)):
            # Not open while SQLite has it: closing a file drops the process's locks on it.
            with path.open("rb") as file:
                is_database = file.read(16) == b"SQLite format 3\0"
            content = dump(path) if is_database else path.read_bytes()
            entry = tarfile.TarInfo(f"{path.relative_to(home)}{ROWS * is_database}")
            entry.size, entry.mode = len(content), path.stat().st_mode & 0o777
            archive.addfile(entry, io.BytesIO(content))


def unpack(home: Path, source: IO[bytes]) -> None:
    """The host has checked the names. Nothing is changed until every database has loaded."""
    files, databases = [], []
    with tarfile.open(fileobj=io.BytesIO(source.read())) as archive:
        for entry in archive:
            content = (archive.extractfile(entry) or io.BytesIO()).read()
            if entry.name.endswith(ROWS):
                databases.append((home / entry.name.removesuffix(ROWS), load(content)))
            else:
                files.append((home / entry.name, content, entry.mode))
    for path, content, mode in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.part")
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)
    for path, database in databases:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Through SQLite, since Hermes has the file open.
        live = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)
        with closing(database), closing(live):
            database.backup(live)


if __name__ == "__main__":
    os.umask(0o077)
    hermes_home = Path(os.environ["HERMES_HOME"])
    if sys.argv[1] == "pack":
        pack(hermes_home, sys.argv[2:], sys.stdout.buffer)
    else:
        unpack(hermes_home, sys.stdin.buffer)
