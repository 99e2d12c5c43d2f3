-- Each section of the settings that the server reads: the file that it was last in, and as JSON what it was.
CREATE TABLE server_settings (
    name TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    value TEXT NOT NULL
);

-- A run that the judge has tried and has no score for. `retry_at` is NULL once it has given up.
CREATE TABLE failed_judgements (
    run_id TEXT PRIMARY KEY,
    attempts INTEGER NOT NULL,
    cause TEXT NOT NULL,
    failed_at REAL NOT NULL,
    retry_at REAL
);

-- The run whose scores stand for any other with the same fingerprint.
CREATE TABLE verdicts (
    fingerprint TEXT PRIMARY KEY,
    run_id TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE judge_days (
    day INTEGER PRIMARY KEY,
    spent REAL NOT NULL,
    calls INTEGER NOT NULL
);
