"""Fits routers and cascades on trial tables, and picks fallbacks."""
