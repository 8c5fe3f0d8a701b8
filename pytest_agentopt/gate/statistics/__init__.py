"""The statistical tests that say how surprising a run would be from an unchanged agent.

`significance` has the paired tests. `drift` and `selection_bias` weaken their p-values, for
day-to-day changes and for a baseline that won a search. `streaks` judges one datapoint's repeated
failures, and `early_pass` is the sequential test. `gate.changes` shares alpha among them.
"""
