# Four methods of monna_mnist.yaml at α 1, under the paper's attacks and under `ascent`.
trial:
  dataset: mnist
  model: cnn
  partition: {name: dirichlet, alpha: 1}
  n: 26
  f: 5
  rounds: 600
  batch_size: 25
  lr: 0.75
  lr_schedule: {name: inverse_time, every: 50}
  norm_penalty: 1e-4
  validation: 0  # nothing is tuned
  eval_every: 100
methods:
  MoNNA: {aggregator: nna, momentum: 0.99}
  BRIDGE: {aggregator: trimmed_mean, momentum: 0}
  SCC: {aggregator: {name: centered_clipping, radius: 2, iterations: 3}, momentum: 0.9}
  Geometric median: {aggregator: geometric_median, momentum: 0.99}
grid:
  attack:
    - ascent
    - {name: ascent, knowledge: own}
    - alie
    - foe
    - sign_flip
    - label_flip
  seed: [0, 1]
