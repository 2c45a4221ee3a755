-- Ids are their 64 bits, read as signed. Times are nanoseconds. No trace text belongs here.

CREATE TABLE IF NOT EXISTS targets (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    revision INTEGER NOT NULL DEFAULT 0,   -- of the index, up to which changes were queued
    spans_sent INTEGER NOT NULL DEFAULT 0,
    not_before INTEGER NOT NULL DEFAULT 0, -- as the target asked with Retry-After
    last_error TEXT
);

-- The trees that may have spans to send.
CREATE TABLE IF NOT EXISTS queue (
    target INTEGER NOT NULL,
    tree INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    noticed INTEGER NOT NULL, -- when that revision was first seen
    obstacle TEXT,
    PRIMARY KEY (target, tree)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS queue_in_order ON queue (target, revision);
CREATE INDEX IF NOT EXISTS queue_ready ON queue (target, revision) WHERE obstacle IS NULL;

-- Every span that was sent, or was about to be, by its exported ids.
CREATE TABLE IF NOT EXISTS spans (
    target INTEGER NOT NULL,
    id INTEGER NOT NULL,
    trace BLOB NOT NULL,
    parent INTEGER,
    stand_in INTEGER,
    shift INTEGER NOT NULL,
    delivered INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (target, id)
) WITHOUT ROWID;
