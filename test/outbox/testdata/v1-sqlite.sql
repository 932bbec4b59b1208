CREATE TABLE saferetry_outbox_version (version INTEGER PRIMARY KEY);

INSERT INTO saferetry_outbox_version (version) VALUES (1);

CREATE TABLE saferetry_outbox (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL,
    state       TEXT NOT NULL,
    revision    INTEGER NOT NULL DEFAULT 1,
    version     BIGINT NOT NULL DEFAULT 0,
    job         BIGINT NOT NULL,
    ordering    TEXT NOT NULL,
    place       BIGINT NOT NULL,
    ref         TEXT NOT NULL,
    identity    TEXT,
    write_key   TEXT NOT NULL,
    ticket      TEXT NOT NULL DEFAULT '',
    send_by     BIGINT NOT NULL DEFAULT 0,
    lands_by    BIGINT NOT NULL DEFAULT 0,
    tries       INTEGER NOT NULL DEFAULT 0,
    status      INTEGER NOT NULL DEFAULT 0,
    reason      TEXT NOT NULL DEFAULT '',
    enqueued_at BIGINT NOT NULL,
    tried_at    BIGINT NOT NULL DEFAULT 0,
    due_at      BIGINT NOT NULL DEFAULT 0,
    ended_at    BIGINT NOT NULL DEFAULT 0,
    unheard     TEXT NOT NULL DEFAULT '',
    request     BLOB NOT NULL
);

CREATE INDEX saferetry_outbox_job ON saferetry_outbox (job);

CREATE INDEX saferetry_outbox_state ON saferetry_outbox (state, name, id);

CREATE INDEX saferetry_outbox_order ON saferetry_outbox (name, ordering, place)
    WHERE ordering <> '' AND state IN ('waiting', 'in doubt');

CREATE INDEX saferetry_outbox_landing ON saferetry_outbox (name, ordering, lands_by) WHERE lands_by > 0;

CREATE INDEX saferetry_outbox_ended ON saferetry_outbox (name, ended_at) WHERE state IN ('delivered', 'rejected');

CREATE UNIQUE INDEX saferetry_outbox_identity ON saferetry_outbox (name, identity) WHERE identity IS NOT NULL;

CREATE TABLE saferetry_outbox_relay (name TEXT PRIMARY KEY, expected_by BIGINT NOT NULL);

INSERT INTO saferetry_outbox (name, state, job, ordering, place, ref, write_key, ticket, send_by, tries, enqueued_at, request)
VALUES ('shop', 'waiting', 101, 'line', 1, 'order-1', 'key-1', 'ticket1.eyJrZXkiOiJrZXktMSIsImJhc2lzIjoia2V5IiwiaGVhZGVyIjoiSWRlbXBvdGVuY3ktS2V5Iiwic3RvcmUiOiJwYXkudGVzdCIsImZpcnN0U2VudCI6IjIwMjYtMDEtMDFUMDA6MDA6MDBaIn0.33f3000c', 1767225660000, 1, 1767225600000, X'736166657265747279206f7574626f7820312065656564346562650a7b226d6574686f64223a22504f5354222c2275726c223a22687474703a2f2f7061792e746573742f63686172676573227d0a0d0a636c61696d6564');

INSERT INTO saferetry_outbox (name, state, job, ordering, place, ref, write_key, ticket, send_by, tries, enqueued_at, request)
VALUES ('shop', 'waiting', 102, 'line', 2, 'order-2', '', '', 0, 0, 1767225600000, X'736166657265747279206f7574626f7820312032623337396632660a7b226d6574686f64223a22504f5354222c2275726c223a22687474703a2f2f7061792e746573742f63686172676573227d0a0d0a6e6577');
