-- Ids are random, so in their order alone each new span would have a page to write. The spans of
-- one trace now lie together.
CREATE TABLE spans_by_trace (
    target INTEGER NOT NULL,
    source_trace INTEGER NOT NULL, -- the tail of its trace's id in the store, or 0 if it is found by id alone
    id INTEGER NOT NULL,
    trace BLOB NOT NULL,
    parent INTEGER,
    stand_in INTEGER,
    shift INTEGER NOT NULL,
    turn INTEGER,
    PRIMARY KEY (target, source_trace, id)
) WITHOUT ROWID;
INSERT INTO spans_by_trace SELECT target, 0, id, trace, parent, stand_in, shift, turn FROM spans;

DROP VIEW delivered;
DROP TABLE spans;
ALTER TABLE spans_by_trace RENAME TO spans;

CREATE VIEW delivered AS SELECT * FROM spans
WHERE NOT EXISTS (SELECT 1 FROM undelivered WHERE (target, id) = (spans.target, spans.id));

-- Tells the traces that were sent, should a target pass them back.
CREATE INDEX roots ON spans (target, trace) WHERE parent IS NULL;

-- With `start`, the widest period that the turn's spans were seen to cover.
ALTER TABLE turns ADD end_time INTEGER NOT NULL DEFAULT 0;
UPDATE turns SET end_time = start;
