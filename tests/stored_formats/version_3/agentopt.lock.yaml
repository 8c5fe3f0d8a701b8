# Written by pytest-agentopt. After editing a combo, run: pytest --agentopt-rebase
version: 3
evals:
  test_as_it_stands:
    combo: {}
    challenger:
      solver: medium
    measured: {datapoints: 10, score: 1.0, cost_usd: 0.1}
    swap:
      solver:
        match: {}
        candidates:
          small: small
          medium: medium
  test_routed:
    combo:
      solver: large
    challenger:
      solver: large
    challenger_policy:
      kind: router
      file: agentopt.lock.test_routed+challenger.policy.json
      sha256: 9da2daf7102a71a150cafd1a44c711f6e7086eb9778d484211c856e53ea952ee
    fallbacks:
    - solver: small
    failover_only:
    - solver: small
    measured: {datapoints: 40, score: 1.0, cost_usd: 0.1}

# What --agentopt-gate compares with. A datapoint's line holds its fingerprint, then for
# each repeat: score, USD, seconds, each metric, each role's calls/input/output tokens.
baselines:
  test_as_it_stands:
    combo: {}
    candidates: f3475b02
    prices:
    - {model: large, entry: 'prices[''large'']', input: 100.0, output: 0.0}
    challenger_rivals:
      score: '1:1.6'
    roles:
    - (no role)
    datapoints:
      q0: d1cd5f82 1 0.1 0.009637 1/1000/100
      q1: 4f57faf3 1 0.1 0.009572 1/1000/100
      q2: deb94b16 1 0.1 0.01044 1/1000/100
      q3: e3bdc0fa 1 0.1 0.003109 1/1000/100
      q4: 511e763b 1 0.1 0.006498 1/1000/100
      q5: 03b95198 1 0.1 0.004248 1/1000/100
      q6: a8ae4a93 1 0.1 0.007975 1/1000/100
      q7: d800aa70 1 0.1 0.007934 1/1000/100
      q8: c05140b4 1 0.1 0.004176 1/1000/100
      q9: eebbfa75 1 0.1 0.01044 1/1000/100
  test_routed:
    combo:
      solver: large
    candidates: bbf5aeb8
    prices:
    - {model: large, entry: 'prices[''large'']', input: 100.0, output: 0.0}
    rivals:
      score: '1:3.2'
    challenger_rivals:
      score: '1:3.2'
    roles:
    - solver
    datapoints:
      q0: d1cd5f82 1 0.1 0.004446 1/1000/100
      q1: 4f57faf3 1 0.1 0.005178 1/1000/100
      q10: 6a5db561 1 0.1 0.007532 1/1000/100
      q11: a9712c3a 1 0.1 0.00883 1/1000/100
      q12: 86245dc1 1 0.1 0.006132 1/1000/100
      q13: cb9c850d 1 0.1 0.01212 1/1000/100
      q14: d56a9716 1 0.1 0.007314 1/1000/100
      q15: 7cb1bcb3 1 0.1 0.1193 1/1000/100
      q16: e96455ff 1 0.1 0.005694 1/1000/100
      q17: e0704680 1 0.1 0.003588 1/1000/100
      q18: 84822b75 1 0.1 0.006832 1/1000/100
      q19: 0ea892dd 1 0.1 0.003159 1/1000/100
      q2: deb94b16 1 0.1 0.006087 1/1000/100
      q20: 531d02fc 1 0.1 0.008744 1/1000/100
      q21: 51a55f48 1 0.1 0.007142 1/1000/100
      q22: 5b384599 1 0.1 0.00758 1/1000/100
      q23: 4c148cbb 1 0.1 0.007562 1/1000/100
      q24: ffe848c7 1 0.1 0.007478 1/1000/100
      q25: eadbb52c 1 0.1 0.007468 1/1000/100
      q26: 2e16d1bd 1 0.1 0.007112 1/1000/100
      q27: 07577659 1 0.1 0.01189 1/1000/100
      q28: b9d972af 1 0.1 0.007784 1/1000/100
      q29: d3bc20bc 1 0.1 0.00325 1/1000/100
      q3: e3bdc0fa 1 0.1 0.003164 1/1000/100
      q30: a5f69c46 1 0.1 0.008272 1/1000/100
      q31: 8c0905ea 1 0.1 0.003378 1/1000/100
      q32: 7fa8d27c 1 0.1 0.007555 1/1000/100
      q33: 3e59b433 1 0.1 0.003034 1/1000/100
      q34: aaa750f6 1 0.1 0.003627 1/1000/100
      q35: deb41975 1 0.1 0.003236 1/1000/100
      q36: 9057d278 1 0.1 0.003595 1/1000/100
      q37: cf8aca90 1 0.1 0.003386 1/1000/100
      q38: a66ca5ef 1 0.1 0.006796 1/1000/100
      q39: 93d885f3 1 0.1 0.003362 1/1000/100
      q4: 511e763b 1 0.1 0.006696 1/1000/100
      q5: 03b95198 1 0.1 0.003507 1/1000/100
      q6: a8ae4a93 1 0.1 0.007722 1/1000/100
      q7: d800aa70 1 0.1 0.01186 1/1000/100
      q8: c05140b4 1 0.1 0.004051 1/1000/100
      q9: eebbfa75 1 0.1 0.007584 1/1000/100
