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
