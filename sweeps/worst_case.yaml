# Four methods of monna_fashion_mnist.yaml under the standard suite, and under suite_1, whose results docs/studies.md
# gives. scc_radius.yaml chose SCC's radius.
trial:
  dataset: fashion_mnist
  model: mlp
  partition: {name: dirichlet, alpha: 1}
  n: 26
  f: 5
  rounds: 600
  batch_size: 25
  lr: 0.1
  lr_schedule: {name: inverse_time, every: 50}
  norm_penalty: 1e-4
  eval_every: 20
methods:
  MoNNA: {aggregator: nna, momentum: 0.99}
  Geometric median: {aggregator: geometric_median, momentum: 0.99}
  BRIDGE: {aggregator: trimmed_mean, momentum: 0}
  SCC: {aggregator: {name: centered_clipping, radius: 0.003, iterations: 3}, momentum: 0.9}
grid:
  seed: [0, 1, 2]
  attack: [suite_1, suite_2]
