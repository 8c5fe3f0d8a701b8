"""Keeps a released import path working. See `wire.formats`."""
