CREATE TABLE IF NOT EXISTS saferetry_inbox_additions_version (version INTEGER PRIMARY KEY);

CREATE TABLE IF NOT EXISTS saferetry_inbox_began (
    began_at BIGINT NOT NULL PRIMARY KEY -- Unix milliseconds since which no record has been lost
);

INSERT INTO saferetry_inbox_additions_version (version) VALUES (1);

INSERT INTO saferetry_inbox_began (began_at) VALUES (1893452400000);
