-- Where each archived run is. `place` is the folder or the S3 prefix, which the settings may later change.
CREATE TABLE archived (
    run_id TEXT PRIMARY KEY,
    conversation_id TEXT NOT NULL,
    user TEXT NOT NULL,
    place TEXT NOT NULL,
    file TEXT NOT NULL
) WITHOUT ROWID;
