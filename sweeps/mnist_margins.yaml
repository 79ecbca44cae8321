# Whether MoNNA's collapse in mnist_ascent.yaml needs the paper's high rate, or as many as 5 attackers.
trial:
  dataset: mnist
  model: cnn
  partition: {name: dirichlet, alpha: 1}
  n: 26
  rounds: 600
  batch_size: 25
  aggregator: nna
  momentum: 0.99
  attack: ascent
  lr_schedule: {name: inverse_time, every: 50}
  norm_penalty: 1e-4
  validation: 0  # nothing is tuned
  eval_every: 100
methods:
  Lower rate: {f: 5, lr: 0.1}
  Fewer attackers: {f: 2, lr: 0.75}
