-- Ids are their 64 bits, read as signed. Times are nanoseconds.

CREATE TABLE progress (
    fingerprint TEXT NOT NULL, -- of the stitcher and its rules
    epoch INTEGER NOT NULL,    -- the store's
    revision INTEGER NOT NULL
);

-- The next record to stitch, in each slot of the store.
CREATE TABLE bookmark (next_seq INTEGER NOT NULL);

-- Each holds the rows of one family, from its first place up to the next shelf's.
CREATE TABLE shelves (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL, -- with the next three, the place of its first row
    start INTEGER NOT NULL,
    span INTEGER NOT NULL,
    call INTEGER NOT NULL,
    last_start INTEGER NOT NULL,
    active_from INTEGER NOT NULL, -- the first and the last instant that its rows tell of
    active_to INTEGER NOT NULL,
    revision INTEGER NOT NULL -- the latest of any of its turns
);
CREATE INDEX shelves_in_order ON shelves (family, start, span, call);

-- Apart from `shelves`, so that those lie on few pages. The rows are in layout c63ba88b.
CREATE TABLE contents (shelf INTEGER PRIMARY KEY, rows BLOB NOT NULL);

-- For each shelf of turns, how each bot worked in them.
CREATE TABLE rhythms (shelf INTEGER PRIMARY KEY, bots BLOB NOT NULL);

-- For each shelf of turns in which some span has several records, the members of those turns.
-- Every scan needs them, and none of the rest of the shelf.
CREATE TABLE copies (shelf INTEGER PRIMARY KEY, members BLOB NOT NULL);

-- Which shelves may have a key, such as a turn's id, its bot or its session: the key's code
-- in the upper bits, and a shelf's id in the lower.
CREATE TABLE keys (entry INTEGER PRIMARY KEY);

-- How many turns each bot has had.
CREATE TABLE bots (name TEXT PRIMARY KEY, turns INTEGER NOT NULL) WITHOUT ROWID;
