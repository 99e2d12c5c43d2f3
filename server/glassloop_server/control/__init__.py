"""State that must be exact and transactional. It lives in one SQLite file."""
