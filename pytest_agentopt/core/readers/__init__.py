"""Reads users' files: their bytes and text, tables with a header, and trial tables."""
