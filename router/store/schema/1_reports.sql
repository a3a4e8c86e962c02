-- The time of each call that was changed after it was booked.
CREATE TABLE amendments (at BIGINT NOT NULL);
CREATE INDEX amendments_by_time ON amendments (at);

-- Copies of `calls` by column, for reports. Any of them may be deleted.
CREATE TABLE blocks (
    starts BIGINT PRIMARY KEY,
    ends BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    amendments BIGINT NOT NULL
);
CREATE TABLE block_columns (
    starts BIGINT NOT NULL,
    name TEXT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (starts, name)
);

-- Imports under way. Their calls wait here, and none moves to `calls` until the import is `whole`.
CREATE TABLE imports (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    by_reply BIGINT NOT NULL,
    whole BIGINT NOT NULL
);
CREATE TABLE import_batches (
    import_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    calls BYTEA NOT NULL,
    PRIMARY KEY (import_id, number)
);
