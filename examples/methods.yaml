# A rule that remembers, an attack that waits, and a protocol of one's own, beside built-in ones.
plugins: [reputation.py, sleeper.py, gradient_tracking.py]
trial: {n: 10, f: 2, trusted: 100, partition: dirichlet, lr: 0.1, rounds: 100, eval_every: 10}
methods:
  Reputation: {protocol: dsgd, aggregator: reputation, momentum: 0.9}
  Trimmed mean: {protocol: dsgd, aggregator: trimmed_mean, momentum: 0.9}
  Gradient tracking: {protocol: gradient_tracking, aggregator: trimmed_mean}
grid:
  attack: [sign_flip, sleeper]
