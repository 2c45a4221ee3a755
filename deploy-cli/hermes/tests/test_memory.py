import io
import sqlite3
import tarfile

import memory
import pytest

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT, image BLOB);
CREATE VIRTUAL TABLE search USING fts5(text);
CREATE TRIGGER indexed AFTER INSERT ON messages BEGIN
    INSERT INTO search (rowid, text) VALUES (new.id, new.text);
END;
"""


def open_database(home):
    home.mkdir()
    database = sqlite3.connect(home / "state.db")
    database.executescript(SCHEMA)
    return database


def packed(home):
    archive = io.BytesIO()
    memory.pack(home, ["skills", "state.db"], archive)
    return archive.getvalue()


def test_a_database_in_use_is_carried_as_of_its_last_commit(tmp_path):
    old, new = open_database(tmp_path / "old"), open_database(tmp_path / "new")
    old.execute("INSERT INTO messages VALUES (7, 'thé spoons', x'00ff')")
    old.commit()
    old.execute("INSERT INTO messages (text) VALUES ('uncommitted')")

    memory.unpack(tmp_path / "new", io.BytesIO(packed(tmp_path / "old")))

    assert new.execute("SELECT * FROM messages").fetchall() == [(7, "thé spoons", b"\0\xff")]
    new.execute("INSERT INTO messages (text) VALUES ('more spoons')")
    assert new.execute("SELECT rowid FROM search('spoons')").fetchall() == [(7,), (8,)]


def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / ".env").write_text("private")
    (tmp_path / "skills/note").symlink_to(tmp_path / ".env")
    with tarfile.open(fileobj=io.BytesIO(packed(tmp_path))) as archive:
        assert archive.getnames() == []


def test_a_database_that_does_not_load_changes_nothing(tmp_path):
    open_database(tmp_path / "old").close()
    (tmp_path / "old/skills").write_text("a file that comes first")
    damaged = packed(tmp_path / "old").replace(b"CREATE TRIGGER", b"CREATE TRIGGAR")
    with pytest.raises(sqlite3.Error):
        memory.unpack(tmp_path / "new", io.BytesIO(damaged))
    assert not (tmp_path / "new").exists()
