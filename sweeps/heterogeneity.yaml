# FedAvg, FedProx and SCAFFOLD on skewed shards. Scaled down for two cores, to an MLP and 100 rounds.
trial:
  dataset: fashion_mnist
  n: 100
  protocol.clients_per_round: 10
  batch_size: 25
  rounds: 100
  eval_every: 5
methods:
  FedAvg: {protocol: fedavg}
  FedProx: {protocol: {name: fedavg, prox_mu: 0.1}}
  SCAFFOLD: {protocol: scaffold}
grid:
  partition: [{name: dirichlet, alpha: 1}, {name: dirichlet, alpha: 0.1}, {name: shards, classes_per_node: 2}]
  lr: [0.01, 0.03]
  seed: [0, 1]
