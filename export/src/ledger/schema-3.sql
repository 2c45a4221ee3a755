-- The spans that the target has yet to take. Ids are random, so to mark each delivery in `spans`
-- would write a page for every span. This table is small.
CREATE TABLE undelivered (
    target INTEGER NOT NULL,
    id INTEGER NOT NULL,
    PRIMARY KEY (target, id)
) WITHOUT ROWID;
INSERT INTO undelivered SELECT target, id FROM spans WHERE NOT delivered;
ALTER TABLE spans DROP delivered;

CREATE VIEW delivered AS SELECT * FROM spans
WHERE NOT EXISTS (SELECT 1 FROM undelivered WHERE (target, id) = (spans.target, spans.id));
