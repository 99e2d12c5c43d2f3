-- Where each archived run is. `place` is the folder or the S3 prefix, which the settings may later change.
-- A run that has changed since, as by late feedback, is archived again: `state` tells.
CREATE TABLE archived (
    run_id TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    user TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    state TEXT NOT NULL,
    place TEXT NOT NULL,
    file TEXT NOT NULL,
    PRIMARY KEY (run_id, file)
) WITHOUT ROWID;
