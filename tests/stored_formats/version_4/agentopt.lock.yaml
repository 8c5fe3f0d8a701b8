# Written by pytest-agentopt. After editing a combo, run: pytest --agentopt-rebase
version: 4
evals:
  test_mended:
    combo:
      solver: medium
    measured: {datapoints: 10, score: 0.8, cost_usd: 0.01}
    swap:
      solver:
        match: {user: 'Solve this:'}
        candidates:
          medium: medium
    mends:
      solver:
        medium:
        - {field: max_tokens, at_most: 4096}
        - {field: max_tokens, rename: max_completion_tokens}
        - {field: temperature, remove: true}
        - {field: reasoning_effort, set: none}
    own_models: {solver: [large]}

# What --agentopt-gate compares with. A datapoint's line holds its fingerprint, then for
# each repeat: score, USD, seconds, each metric, each role's calls/input/output tokens.
baselines:
  test_mended:
    combo:
      solver: medium
    candidates: e03039d2
    prices:
    - {model: medium, entry: 'prices[''medium'']', input: 10.0, output: 0.0}
    roles:
    - solver
    datapoints:
      q0: 381c0c8d 1 0.01 0.004184 1/1000/100
      q1: d92bfd95 1 0.01 0.08294 1/1000/100
      q2: 1432a25a 1 0.01 0.00452 1/1000/100
      q3: ce798755 1 0.01 0.004019 1/1000/100
      q4: 935f1d0b 1 0.01 0.004136 1/1000/100
      q5: 756f72c9 1 0.01 0.004678 1/1000/100
      q6: e1d9fa86 1 0.01 0.004553 1/1000/100
      q7: 77da4d2e 1 0.01 0.004244 1/1000/100
      q8: 950807ad 0 0.01 0.004572 1/1000/100
      q9: b11ca878 0 0.01 0.004964 1/1000/100
