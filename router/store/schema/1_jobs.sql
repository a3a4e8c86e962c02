CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    key TEXT,
    state TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX jobs_by_key ON jobs (key, id);
CREATE INDEX jobs_by_state ON jobs (state, id);
CREATE INDEX jobs_by_expiry ON jobs (expires_at);

CREATE TABLE job_texts (id TEXT PRIMARY KEY, task BYTEA NOT NULL, answer BYTEA);

CREATE TABLE job_runners (id TEXT PRIMARY KEY, process TEXT NOT NULL, expires_at BIGINT NOT NULL);
