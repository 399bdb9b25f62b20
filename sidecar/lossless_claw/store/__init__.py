"""The SQLite file: its schema and all SQL."""
