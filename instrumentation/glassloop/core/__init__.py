"""Types, settings and names that every other package shares."""
