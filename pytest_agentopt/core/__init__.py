"""The types that every other part of the package shares, and the statistics of their reports.

An eval is a test that runs an agent on a dataset. A role is a place in the agent where a model or a
parameter can vary, and a candidate is one choice for a role. A combo gives each role one candidate.
A datapoint is one item of the dataset. A trial is one run of one combo on one datapoint, and a call
is one request to a model within a trial.

To learn these, read `problem.py`, `trial.py`, `calls.py` and `trial_table.py`, in that order.
"""
