# Accuracy against the client-level ε of the whole run. Scaled down for two cores, to a linear model and 100 rounds.
trial:
  protocol: {name: fedavg, clients_per_round: 200, weighting: uniform}
  dataset: fashion_mnist
  model: linear
  n: 5000
  privacy: {clip: 0.3, delta: 1e-5}
  lr: 0.05
  rounds: 100
  eval_every: 10
methods:
  Noise at the server: {privacy.where: server}
  Noise at the client: {privacy.where: client}
grid:
  privacy.epsilon: [0.5, 2, 8, 32]
  seed: [0, 1]
