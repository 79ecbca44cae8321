# Rates that decay on a plateau against fixed ones, after Charles and Konečný (2020).
# Scaled down for two cores, to an MLP and 300 rounds, with the authors' 100-round windows cut to 20.
x-plateau: &plateau {name: plateau, window: 20, patience: 20, cooldown: 20}
trial:
  protocol: {name: adaptive_fedavg, clients_per_round: 10, local_steps: 10, server_lr: 0.03}
  dataset: fashion_mnist
  partition: {name: dirichlet, alpha: 0.3}
  n: 200
  batch_size: 20
  rounds: 300
  eval_every: 10
methods:
  Fixed: {lr_schedule: constant, protocol.server_schedule: constant}
  Adaptive: {lr_schedule: *plateau, protocol.server_schedule: {<<: *plateau, factor: 0.9}}
grid:
  lr: [0.01, 0.1, 0.5]
  seed: [0, 1]
