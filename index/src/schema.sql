-- Ids are their 64 bits, read as signed. Times are nanoseconds; a length is counted from `start`.

CREATE TABLE progress (
    fingerprint TEXT NOT NULL, -- of the stitcher and its rules
    epoch INTEGER NOT NULL,    -- the store's
    revision INTEGER NOT NULL
);

-- The next record to stitch, in each lane of the store.
CREATE TABLE bookmark (next_seq INTEGER NOT NULL);

CREATE TABLE turns (
    revision INTEGER PRIMARY KEY, -- renewed whenever the turn or its handoffs change
    id INTEGER NOT NULL UNIQUE,
    trace_head INTEGER NOT NULL,
    trace_tail INTEGER NOT NULL,
    form TEXT NOT NULL,
    bot TEXT NOT NULL,
    verified INTEGER NOT NULL,
    session TEXT,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    message TEXT,
    message_digest INTEGER,
    reply TEXT,
    reply_digest INTEGER,
    status TEXT NOT NULL,
    spans INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    llm_calls INTEGER NOT NULL,
    calls_without_usage INTEGER NOT NULL,
    calls_without_cost INTEGER NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cache_read_tokens INTEGER,
    cache_write_tokens INTEGER,
    cost_usd REAL,
    token_key INTEGER, -- of the call that the handoff token in `session` names
    link_head INTEGER, -- with the next two, the span that its span link names
    link_tail INTEGER,
    link_span INTEGER,
    cause_turn INTEGER,
    cause_span INTEGER,
    cause_link TEXT,
    nested INTEGER NOT NULL,  -- whether parent ids give the cause
    before INTEGER NOT NULL,  -- how far its spans reach before its start
    after INTEGER NOT NULL,   -- and after its end
    guessed INTEGER NOT NULL, -- whether a span's trace id is still a guess
    unusual INTEGER NOT NULL, -- unless its model calls are its `llm` spans, each of its bot
    members BLOB NOT NULL,
    tree INTEGER              -- the root turn; NULL in a root
);
CREATE INDEX turns_by_trace ON turns (trace_tail);
CREATE INDEX turns_by_start ON turns (start);
CREATE INDEX turns_by_cause ON turns (cause_turn, cause_span) WHERE cause_turn IS NOT NULL;
CREATE INDEX turns_by_tree ON turns (tree) WHERE tree IS NOT NULL;
CREATE INDEX turns_by_token ON turns (token_key, start) WHERE token_key IS NOT NULL;
CREATE INDEX turns_by_link ON turns (link_tail) WHERE link_tail IS NOT NULL;
CREATE INDEX turns_guessed ON turns (start) WHERE guessed;
CREATE INDEX turns_unusual ON turns (start) WHERE unusual;
CREATE INDEX turns_incomplete ON turns (start) WHERE status = 'incomplete';
CREATE INDEX turns_failed ON turns (start) WHERE errors > 0 OR status = 'error';
CREATE INDEX denials ON turns (start) WHERE form = 'denial';

CREATE TABLE calls (
    from_turn INTEGER NOT NULL,
    span INTEGER NOT NULL,
    from_bot TEXT NOT NULL,
    to_bot TEXT,
    tool TEXT,
    tool_call_id TEXT,
    start INTEGER NOT NULL,
    length INTEGER,
    estimated INTEGER NOT NULL,
    message TEXT,
    message_digest INTEGER,
    reply TEXT,
    reply_digest INTEGER,
    outcome TEXT NOT NULL,
    turn_ended INTEGER NOT NULL,
    link TEXT NOT NULL, -- this and the next, as inferred
    evidence TEXT NOT NULL,
    token_key INTEGER,
    inferred_turn INTEGER
);
CREATE INDEX calls_by_turn ON calls (from_turn, span);
CREATE INDEX calls_by_start ON calls (start);
CREATE INDEX calls_by_token ON calls (token_key, start);
CREATE INDEX calls_by_inference ON calls (inferred_turn) WHERE inferred_turn IS NOT NULL;

-- Every record of a span that has several, with the first of them.
CREATE TABLE copies (seq INTEGER PRIMARY KEY, first_seq INTEGER NOT NULL);

-- Span ids that stand for more than one turn. Each of those turns takes its spare id.
CREATE TABLE contested (id INTEGER PRIMARY KEY);
