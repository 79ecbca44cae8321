# The methods of monna_mnist.yaml, sized for two cores, each tuned against the standard attacks.
# The figures in docs/studies.md are those of --set 'grid.attack=[suite_1]'.
trial:
  dataset: fashion_mnist
  model: mlp
  partition: {name: dirichlet, alpha: 1}
  n: 26
  f: 5
  rounds: 600
  batch_size: 25
  lr_schedule: {name: inverse_time, every: 50}
  norm_penalty: 1e-4
  eval_every: 20
methods:
  MoNNA: {aggregator: nna, momentum: 0.99}
  NNA, no momentum: {aggregator: nna, momentum: 0}
  BRIDGE: {aggregator: trimmed_mean, momentum: 0}
  Geometric median: {aggregator: geometric_median, momentum: 0.99}
  SCC:
    aggregator: {name: centered_clipping, iterations: 3}
    momentum: 0.9
    grid: {aggregator.radius: [0.001, 0.003, 0.01]}
  D-SGD, no attack: {f: 0, aggregator: mean, momentum: 0}
grid:
  attack: [suite_2]
  lr: [0.01, 0.03, 0.1, 0.3, 1]
  seed: [0, 1, 2]
search:
  tune: [lr, aggregator.radius]
  widen: 3
