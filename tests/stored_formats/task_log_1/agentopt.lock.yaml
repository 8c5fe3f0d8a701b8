# Written by pytest-agentopt. After editing a combo, run: pytest --agentopt-rebase
version: 3
evals:
  test_qa:
    combo: {}
    challenger:
      solver: medium
    measured: {datapoints: 10, score: 0.9, cost_usd: 0.1}
    swap:
      solver:
        match: {}
        candidates:
          medium: medium
    own_models: {solver: [large]}
    production:
      tolerance: 0.15
      current: {}
      searched:
      - {combo: {solver: medium}, trials: 10, score: 0.8, cost_usd: 0.01, most_cost_usd: 0.01, latency_s: 0.033, calls: 1.0, errors: 0}
      - {combo: {}, trials: 10, score: 0.9, cost_usd: 0.1, most_cost_usd: 0.1, latency_s: 0.011, calls: 1.0, errors: 0}
      prices:
        large: {input: 100.0, output: 0.0}
        medium: {input: 10.0, output: 0.0}

# What --agentopt-gate compares with. A datapoint's line holds its fingerprint, then for
# each repeat: score, USD, seconds, each metric, each role's calls/input/output tokens.
baselines:
  test_qa:
    combo: {}
    candidates: e03039d2
    prices:
    - {model: large, entry: 'prices[''large'']', input: 100.0, output: 0.0}
    role_records:
      call 1: {models: [large], cost_share: 1.0, prompt: {user start: 9 e1093750}, fixed_chars: 9, first_inputs: {q0: 1000, q1: 1000, q2: 1000, q3: 1000, q4: 1000, q5: 1000, q6: 1000, q7: 1000, q8: 1000, q9: 1000}}
    roles:
    - (no role)
    datapoints:
      q0: 381c0c8d 1 0.1 0.008179 1/1000/100
      q1: d92bfd95 1 0.1 0.0102 1/1000/100
      q2: 1432a25a 1 0.1 0.01204 1/1000/100
      q3: ce798755 1 0.1 0.007122 1/1000/100
      q4: 935f1d0b 1 0.1 0.00795 1/1000/100
      q5: 756f72c9 1 0.1 0.01448 1/1000/100
      q6: e1d9fa86 1 0.1 0.00885 1/1000/100
      q7: 77da4d2e 1 0.1 0.01122 1/1000/100
      q8: 950807ad 1 0.1 0.01205 1/1000/100
      q9: b11ca878 0 0.1 0.01751 1/1000/100
