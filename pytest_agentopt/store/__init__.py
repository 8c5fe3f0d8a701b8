"""The store keeps paid replies, finished trials and past runs in one SQLite file."""
