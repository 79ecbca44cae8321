# How far attackers keep a robust rule from the honest nodes' optimum, as f and the heterogeneity grow.
trial:
  dataset: least_squares
  protocol: dsgd
  pre_aggregators: [nnm]
  aggregator: trimmed_mean
  n: 20
  batch_size: 90  # a whole shard, so that the gradients have no noise
  momentum: 0
  lr: 0.1
  rounds: 100
  eval_every: 10
grid:
  f: [0, 2, 4, 6]
  dataset.heterogeneity: [0.25, 1, 4]
  attack: [ascent]
  seed: [0, 1, 2]
