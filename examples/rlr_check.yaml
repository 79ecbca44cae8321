# The published check of Ozdayi et al. (2021): a backdoor under the mean, and under `rlr`. See docs/studies.md.
plugins: [rlr_check.py]
trial:
  dataset: fashion_mnist
  model: dropout_cnn
  protocol: {name: fedavg, local_epochs: 2, client_momentum: 0.9}
  n: 10
  f: 1
  attack: {name: backdoor, trigger: plus, size: 5, row: 5, column: 3, source: 5, target: 7, share: 0.5}
  batch_size: 256
  lr: 0.1
  clip_norm: 10
  validation: 0
  rounds: 20
  eval_every: 2
methods:
  Mean: {aggregator: mean}
  RLR: {aggregator: {name: rlr, threshold: 4}}
