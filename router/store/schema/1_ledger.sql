-- Times are microseconds since the Unix epoch, and money is nano-dollars.

CREATE TABLE journal (revision BIGINT PRIMARY KEY, at BIGINT NOT NULL, change TEXT NOT NULL);

CREATE TABLE calls (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    engine TEXT NOT NULL,
    model TEXT NOT NULL,
    billing TEXT NOT NULL,
    outcome TEXT NOT NULL,
    mode TEXT,
    task_type TEXT,
    reason TEXT,
    session TEXT,
    wave TEXT,
    project TEXT,
    agent TEXT,
    key TEXT,
    reply_id TEXT,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_create_tokens BIGINT NOT NULL,
    cache_create_long_tokens BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    list_cost BIGINT NOT NULL,
    cache_saving BIGINT NOT NULL,
    estimated_cost BIGINT,
    estimated BOOLEAN NOT NULL,
    duration BIGINT
);
CREATE INDEX calls_by_time ON calls (at);
CREATE INDEX calls_by_session ON calls (session, at) WHERE session IS NOT NULL;
CREATE INDEX calls_by_wave ON calls (wave, at) WHERE wave IS NOT NULL;
CREATE INDEX calls_by_project ON calls (project, at) WHERE project IS NOT NULL;
CREATE INDEX calls_by_agent ON calls (agent, at) WHERE agent IS NOT NULL;
CREATE INDEX calls_by_key ON calls (key, at) WHERE key IS NOT NULL;
CREATE INDEX calls_by_reply ON calls (reply_id) WHERE reply_id IS NOT NULL;
CREATE INDEX calls_estimated ON calls (at) WHERE estimated;

CREATE TABLE holds (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    worst_case TEXT NOT NULL
);

CREATE TABLE meters (
    scope TEXT NOT NULL,
    span TEXT NOT NULL,
    since BIGINT NOT NULL,
    oldest BIGINT,
    usd BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    PRIMARY KEY (scope, span)
);

CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE events (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    level TEXT,
    budget TEXT,
    key TEXT
);
CREATE INDEX events_by_time ON events (at);

CREATE TABLE conversations (id BIGINT PRIMARY KEY, at BIGINT NOT NULL, last_turn TEXT NOT NULL);
