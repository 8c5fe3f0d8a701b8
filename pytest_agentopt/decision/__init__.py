"""Decides what production serves after a search: `switch`, `unproven` or `keep`.

`procedure` runs the searches and buys the evidence, `rule` gives the answer, and `bounds` has the
statistics. Reports and the lockfile only repeat a `Decision`.
"""
