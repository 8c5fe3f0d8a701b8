"""The cache gives each request a key, and decides when a paid reply may be replayed."""
