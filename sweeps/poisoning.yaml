# Targeted label flipping, after Tolpegin et al. (2020): the share of attackers, their timing and their availability.
# Scaled down for two cores, to 20 rounds and one seed.
trial:
  protocol: {name: fedavg, clients_per_round: 5, client_momentum: 0.5}
  dataset: fashion_mnist
  model: cnn_bn
  n: 50
  attack: {name: label_flip, source: 1, target: 9}
  batch_size: 10
  lr: 0.01
  validation: 0
  rounds: 20
  eval_every: 1
methods:
  No attacker: {f: 0}
  10 attackers: {f: 10}
  20 attackers: {f: 20}
  20 attackers, early: {f: 20, protocol.selection: {name: attackers_until, round: 10}}
  20 attackers, late: {f: 20, protocol.selection: {name: attackers_from, round: 10}}
  10 attackers, 70% of late seats: {f: 10, protocol.selection: {name: attacker_share, round: 10, before: 0.2, after: 0.7}}
