# The MNIST study of Farhadkhani et al. (2023), with the paper's settings and baselines. It wants a GPU.
trial:
  dataset: mnist
  model: cnn
  partition: dirichlet
  n: 26
  f: 5
  rounds: 600
  batch_size: 25
  lr: 0.75
  lr_schedule: {name: inverse_time, every: 50}
  norm_penalty: 1e-4
  eval_every: 20
methods:
  MoNNA: {aggregator: nna, momentum: 0.99}
  NNA, no momentum: {aggregator: nna, momentum: 0}
  BRIDGE: {aggregator: trimmed_mean, momentum: 0}
  Trimmed mean: {aggregator: trimmed_mean, momentum: 0.99}
  Geometric median, no momentum: {aggregator: geometric_median, momentum: 0}
  Geometric median: {aggregator: geometric_median, momentum: 0.99}
  SCC: {aggregator: {name: centered_clipping, radius: 2, iterations: 3}, momentum: 0.9}
  LEARN: {protocol: learn, batch_size: null}  # it sets its own
  D-SGD, no attack: {f: 0, aggregator: mean, momentum: 0.99}
grid:
  attack: [alie, foe, sign_flip, label_flip]
  partition.alpha: [1, 5]
  seed: [0, 1, 2, 3, 4]
