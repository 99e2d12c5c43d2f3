-- A daily budget. `user` is empty for the overall one. `earlier` was spent before any process leased from it.
CREATE TABLE budgets (
    day INTEGER NOT NULL,
    user TEXT NOT NULL,
    amount REAL,
    earlier REAL NOT NULL,
    PRIMARY KEY (day, user)
) WITHOUT ROWID;

-- One process's part of one. Both amounts are totals for the day.
CREATE TABLE leases (
    day INTEGER NOT NULL,
    user TEXT NOT NULL,
    holder TEXT NOT NULL,
    spent REAL NOT NULL,
    allowed REAL NOT NULL,
    PRIMARY KEY (day, user, holder)
) WITHOUT ROWID;

-- The newest is in force.
CREATE TABLE fleet_settings (
    number INTEGER PRIMARY KEY,
    toml TEXT NOT NULL
);
