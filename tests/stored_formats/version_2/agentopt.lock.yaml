# Written by pytest-agentopt. After editing a combo, run: pytest --agentopt-rebase
version: 2
evals:
  test_as_it_stands:
    combo: {}
    measured:
      datapoints: 10
      score: 0.9
      cost_usd: 0.1
  test_swapped:
    combo:
      planner: small
      solver: checked
    fallbacks:
    - planner: large
      solver: late
    - planner: large
      solver: checked
    - planner: small
      solver: late
    measured:
      datapoints: 10
      score: 0.9
      cost_usd: 0.102
    swap:
      planner:
        match: {model: large, caller: plan}
        candidates:
          small: {model: {name: small, body: {temperature: null, seed: 1}}}
          large: large
      solver:
        match: {caller: solve}
        candidates:
          checked: {draft: {drafter: small, checker: large, risky: [refund], final: true}}
          late: {escalate: {first: small, then: medium, after: 2}}
          asked: {escalate: {first: small, then: medium, when: is_late}}
    children: true

# What --agentopt-gate compares with. A datapoint's line holds its fingerprint, then for
# each repeat: score, USD, seconds, each metric, each role's calls/input/output tokens.
baselines:
  test_as_it_stands:
    combo: {}
    candidates: 4f53cda1
    prices:
    - {model: large, entry: 'prices[''large'']', input: 100.0, output: 0.0}
    roles:
    - (no role)
    datapoints:
      q0: 381c0c8d 1 0.1 0.003238 1/1000/100
      q1: d92bfd95 1 0.1 0.04678 1/1000/100
      q2: 1432a25a 1 0.1 0.002974 1/1000/100
      q3: ce798755 1 0.1 0.003094 1/1000/100
      q4: 935f1d0b 1 0.1 0.003054 1/1000/100
      q5: 756f72c9 1 0.1 0.00441 1/1000/100
      q6: e1d9fa86 1 0.1 0.003688 1/1000/100
      q7: 77da4d2e 1 0.1 0.003164 1/1000/100
      q8: 950807ad 1 0.1 0.003743 1/1000/100
      q9: b11ca878 0 0.1 0.004256 1/1000/100
  test_swapped:
    combo:
      planner: small
      solver: checked
    candidates: f7eb518b
    prices:
    - {model: large, entry: 'prices[''large'']', input: 100.0, output: 0.0}
    - {model: small, entry: 'prices[''small'']', input: 1.0, output: 0.0}
    rivals:
      cost: '1:1.4'
      score: 1:1.3 2:1.3 4:1.3
    roles:
    - planner
    - solver
    datapoints:
      q0: 381c0c8d 1 0.102 0.007416 1/1000/100 2/2000/200
      q1: d92bfd95 1 0.102 0.01227 1/1000/100 2/2000/200
      q2: 1432a25a 1 0.102 0.008966 1/1000/100 2/2000/200
      q3: ce798755 1 0.102 0.007968 1/1000/100 2/2000/200
      q4: 935f1d0b 1 0.102 0.01017 1/1000/100 2/2000/200
      q5: 756f72c9 1 0.102 0.009125 1/1000/100 2/2000/200
      q6: e1d9fa86 1 0.102 0.0071 1/1000/100 2/2000/200
      q7: 77da4d2e 1 0.102 0.008283 1/1000/100 2/2000/200
      q8: 950807ad 1 0.102 0.01281 1/1000/100 2/2000/200
      q9: b11ca878 0 0.102 0.009265 1/1000/100 2/2000/200
