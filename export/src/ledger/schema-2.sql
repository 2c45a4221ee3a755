ALTER TABLE targets ADD deleted_unsent INTEGER NOT NULL DEFAULT 0; -- a count of trees
ALTER TABLE targets ADD epoch INTEGER;                             -- of the store, when last pruned
ALTER TABLE targets ADD last_stored INTEGER NOT NULL DEFAULT 0;    -- when it last made headway

-- A span is forgotten with this turn. Spans that were recorded under schema 1 have none, and stay.
ALTER TABLE spans ADD turn INTEGER;

-- The turns of each tree that was ever queued and is still stored, in the order first seen.
CREATE TABLE turns (
    target INTEGER NOT NULL,
    id INTEGER NOT NULL,
    trace BLOB NOT NULL, -- in the store, not at the target
    start INTEGER NOT NULL,
    UNIQUE (target, id)
);

-- Spans that the target took, and has not yet been seen to hold, in the order last sent.
CREATE TABLE unconfirmed (
    target INTEGER NOT NULL,
    id INTEGER NOT NULL,
    trace BLOB NOT NULL,
    tree INTEGER NOT NULL,
    revision INTEGER NOT NULL, -- under which to queue the tree again
    first_sent INTEGER NOT NULL,
    last_sent INTEGER,         -- NULL while it waits to be sent again
    losses INTEGER NOT NULL,
    UNIQUE (target, id)
);
