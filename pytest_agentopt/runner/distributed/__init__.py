"""Supports pytest-xdist: one selector runs on the controller, and its trials on the workers."""
