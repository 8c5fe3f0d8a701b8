"""Replies that were paid for: their keys, and when one may be replayed."""
