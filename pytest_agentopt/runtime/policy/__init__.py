"""A fitted router or cascade: its file, its log, and serving a query with it."""
