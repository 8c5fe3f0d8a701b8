"""Loads a marker's `dataset` as rows. `load.py` is the way in, and each format has a module."""
