# Chooses SCC's radius for worst_case.yaml, on validation data. Report it with --tune aggregator.radius.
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
  eval_every: 200
  aggregator: {name: centered_clipping, iterations: 3}
  momentum: 0.9
grid:
  aggregator.radius: [0.001, 0.003, 0.01, 0.03]
  attack: [{name: ascent, smoothing: 0.9, apart: true}, {name: ascent, shadow: 0.1}]
