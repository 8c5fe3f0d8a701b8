"""This package has the selector `auto` and the Bayesian model that it decides by.

Read it in this order:

- `panel` holds the trials so far as arrays.
- `noise` estimates how scores vary and correlate from one datapoint to the next.
- `hints` turns results on other tasks into a prior for each candidate's effect.
- `scores` gives a Gaussian posterior over each combo's mean score.
- `amounts` estimates costs and latencies.
- `posterior` applies the user's objective, and picks a combo.
- `comparisons` and `expected_gain` value further trials by the knowledge gradient.
- `model` refits all of this after each round, and `selector` buys trials and stops.

The quantity that is estimated is a combo's mean over this dataset, which is a finite population.
The model is approximate, so `auto` gives no guarantee. Its priors, weights and thresholds are set
by hand, and none is derived from theory. docs/benchmarks.md names the tables on which the defaults
were tuned, and shows how well they do.
"""
