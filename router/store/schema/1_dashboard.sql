-- Sign-in links that are still unused, and browsers that are signed in. Neither token is stored.
-- key_digest is that of the team key which signed in, and empty for the owner.
CREATE TABLE sign_ins (digest TEXT PRIMARY KEY, key_digest TEXT NOT NULL, expires_at BIGINT NOT NULL);
