# The CIFAR-10 study of Farhadkhani et al. (2023), with the paper's settings and baselines. It wants a GPU.
trial:
  dataset: cifar10
  model: cifar_cnn
  partition: {name: dirichlet, alpha: 5}
  n: 16
  f: 3
  rounds: 2000
  batch_size: 50
  lr: 0.5
  lr_schedule: {name: milestones, at: [1500], factor: 0.1}
  norm_penalty: 1e-2
  eval_every: 50
methods:
  MoNNA: {aggregator: nna, momentum: 0.99}
  NNA, no momentum: {aggregator: nna, momentum: 0}
  BRIDGE: {aggregator: trimmed_mean, momentum: 0}
  Trimmed mean: {aggregator: trimmed_mean, momentum: 0.99}
  Geometric median, no momentum: {aggregator: geometric_median, momentum: 0}
  Geometric median: {aggregator: geometric_median, momentum: 0.99}
  SCC: {aggregator: {name: centered_clipping, radius: 5, iterations: 3}, momentum: 0.9}
  LEARN: {protocol: learn, batch_size: null}  # it sets its own
  D-SGD, no attack: {f: 0, aggregator: mean, momentum: 0.99}
grid:
  attack: [alie, foe, sign_flip, label_flip]
  seed: [0, 1, 2, 3, 4]
