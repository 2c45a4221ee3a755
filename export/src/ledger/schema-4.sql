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

-- The traces at the target that each turn's spans were put in. They are known by this if they come back.
CREATE TABLE traces (
    target INTEGER NOT NULL,
    trace BLOB NOT NULL,
    turn INTEGER,
    UNIQUE (target, trace, turn)
);
INSERT INTO traces SELECT DISTINCT target, trace, turn FROM spans;

-- With `start`, the widest period that the turn's spans were seen to cover. Earlier rows get no end.
ALTER TABLE turns ADD end_time INTEGER NOT NULL DEFAULT 9223372036854775807;
