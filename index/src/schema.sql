-- Ids are their 64 bits, read as signed. Times are nanoseconds.

CREATE TABLE progress (
    fingerprint TEXT NOT NULL, -- of the stitcher and its rules
    epoch INTEGER NOT NULL,    -- the store's
    revision INTEGER NOT NULL
);

-- The next record to stitch, in each lane of the store.
CREATE TABLE bookmark (next_seq INTEGER NOT NULL);

-- Each holds the turns and calls from its first place up to the next shelf's.
CREATE TABLE shelves (
    id INTEGER PRIMARY KEY,
    start INTEGER NOT NULL, -- with the next two, the place of its first row
    span INTEGER NOT NULL,
    sender INTEGER NOT NULL,
    last_start INTEGER NOT NULL,
    active_from INTEGER NOT NULL, -- the first and the last instant of any of its spans
    active_to INTEGER NOT NULL,
    revision INTEGER NOT NULL -- the latest of any of its turns
);
CREATE INDEX shelves_in_order ON shelves (start, span, sender);

-- Apart from `shelves`, so that those lie on few pages. The rows are in layout f8135fd8.
CREATE TABLE contents (shelf INTEGER PRIMARY KEY, rows BLOB NOT NULL);

-- Which shelves may have a key: its code in the upper bits, and a shelf's id in the lower.
CREATE TABLE keys (entry INTEGER PRIMARY KEY);

-- How many turns each bot has had.
CREATE TABLE bots (name TEXT PRIMARY KEY, turns INTEGER NOT NULL) WITHOUT ROWID;

-- Every record of a span that has several, with the first of them.
CREATE TABLE copies (seq INTEGER PRIMARY KEY, first_seq INTEGER NOT NULL);

-- Span ids that stand for more than one turn. Each of those turns takes its spare id.
CREATE TABLE contested (id INTEGER PRIMARY KEY);
