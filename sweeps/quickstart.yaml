# Offline, about a minute on two cores: the plain mean breaks under attack, and NNA holds.
name: quickstart
trial:
  dataset: digits
  model: mlp
  momentum: 0.9
  rounds: 200
  eval_every: 20
grid:
  aggregator: [nna, mean]
  attack: [sign_flip, alie]
  n: [12, 16]
  f: [0, 3]
  lr: [0.1, 0.3]
