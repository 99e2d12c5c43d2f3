-- `request` is emptied once it is decided. The audit log then holds the values, and can erase them.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    holder TEXT NOT NULL,
    asked_by TEXT NOT NULL,
    service TEXT NOT NULL,
    tool TEXT NOT NULL,
    request TEXT NOT NULL,
    asked_at REAL NOT NULL,
    deadline REAL NOT NULL,
    status TEXT NOT NULL DEFAULT 'waiting',
    decided_by TEXT NOT NULL DEFAULT ''
);
CREATE INDEX approvals_by_status ON approvals (status, asked_at);

-- Kept until the process that holds the run says that it has them.
CREATE TABLE commands (
    id TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    run_id TEXT NOT NULL,
    command TEXT NOT NULL,
    sent_at REAL NOT NULL
);
CREATE INDEX commands_by_holder ON commands (holder);

-- `digests` is JSON: a salted digest for each value. `hash` covers the row and the hash before it.
CREATE TABLE audit (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    time TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    run_id TEXT NOT NULL,
    subject TEXT NOT NULL,
    digests TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE INDEX audit_by_run ON audit (run_id);
CREATE TRIGGER audit_is_not_changed BEFORE UPDATE ON audit BEGIN SELECT RAISE(ABORT, 'append-only'); END;
CREATE TRIGGER audit_is_not_cut BEFORE DELETE ON audit BEGIN SELECT RAISE(ABORT, 'append-only'); END;

-- An erased value takes its salt with it, so that its digest cannot be guessed at.
CREATE TABLE audit_values (
    number INTEGER NOT NULL,
    name TEXT NOT NULL,
    salt TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (number, name)
);

-- `is_sealed` once the run has ended and its digest is in the audit log.
CREATE TABLE pins (
    run_id TEXT PRIMARY KEY,
    pinned_at REAL NOT NULL,
    is_sealed INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    created TEXT NOT NULL,
    revoked TEXT
);
CREATE UNIQUE INDEX token_names ON tokens (name) WHERE revoked IS NULL;

-- A browser that has signed in with a token.
CREATE TABLE logins (
    hash TEXT PRIMARY KEY,
    token_hash TEXT NOT NULL,
    expires REAL NOT NULL
);
