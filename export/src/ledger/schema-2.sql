ALTER TABLE targets ADD deleted_unsent INTEGER NOT NULL DEFAULT 0; -- a count of trees
ALTER TABLE targets ADD epoch INTEGER;                             -- of the store, when last pruned
ALTER TABLE targets ADD last_stored INTEGER NOT NULL DEFAULT 0;    -- when it last made headway

-- Ids are random, so in their order alone each new span would have a page to write. In this order,
-- the spans of one trace lie together.
ALTER TABLE spans RENAME TO spans_by_id;
CREATE TABLE spans (
    target INTEGER NOT NULL,
    source_trace INTEGER NOT NULL, -- the tail of its trace's id in the store, or 0 if it is found by id alone
    id INTEGER NOT NULL,
    trace BLOB NOT NULL,
    parent INTEGER,
    stand_in INTEGER,
    shift INTEGER NOT NULL,
    has_tokens INTEGER NOT NULL,
    turn INTEGER, -- with which it is forgotten. Spans from schema 1 have none, and stay.
    PRIMARY KEY (target, source_trace, id)
) WITHOUT ROWID;
INSERT INTO spans SELECT target, 0, id, trace, parent, stand_in, shift, 0, NULL FROM spans_by_id;

-- The spans that the target has yet to take. This table is small, so to mark a delivery here
-- writes few pages.
CREATE TABLE undelivered (
    target INTEGER NOT NULL,
    id INTEGER NOT NULL,
    PRIMARY KEY (target, id)
) WITHOUT ROWID;
INSERT INTO undelivered SELECT target, id FROM spans_by_id WHERE NOT delivered;
DROP TABLE spans_by_id;

CREATE VIEW delivered AS SELECT * FROM spans
WHERE NOT EXISTS (SELECT 1 FROM undelivered WHERE (target, id) = (spans.target, spans.id));

-- The traces at the target that each turn's spans were put in. They are known by this if they come back.
CREATE TABLE traces (
    target INTEGER NOT NULL,
    trace BLOB NOT NULL,
    turn INTEGER,
    UNIQUE (target, trace, turn)
);
INSERT INTO traces SELECT DISTINCT target, trace, turn FROM spans;

-- The turns of each tree that was ever queued and is still stored, in the order first seen.
CREATE TABLE turns (
    target INTEGER NOT NULL,
    id INTEGER NOT NULL,
    trace BLOB NOT NULL,       -- in the store, not at the target
    start INTEGER NOT NULL,    -- with `end_time`, the widest period that its spans were seen to cover
    end_time INTEGER NOT NULL,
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
