"""ClickHouse, embedded or remote. All SQL lives here."""
