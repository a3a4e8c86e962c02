CREATE TABLE answers (
    fingerprint TEXT PRIMARY KEY,
    start BIGINT NOT NULL,
    size BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    origin TEXT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX answers_by_start ON answers (start);
CREATE INDEX answers_by_expiry ON answers (expires_at);
