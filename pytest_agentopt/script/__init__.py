"""Runs the same search as pytest does, from a script or a notebook."""
