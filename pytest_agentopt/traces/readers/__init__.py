"""Reads each kind of export into spans."""
