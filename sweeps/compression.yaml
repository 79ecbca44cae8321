# Accuracy against uplink bits. Scaled down for two cores, to an MLP and 50 rounds.
trial:
  protocol: {name: fedavg, clients_per_round: 10}
  dataset: fashion_mnist
  n: 100
  lr: 0.05
  rounds: 50
  eval_every: 5
methods:
  Uncompressed: {}
  linear, 8 bits: {uplink: {name: linear, bits: 8}}
  linear, 2 bits: {uplink: {name: linear, bits: 2, stochastic: true, hadamard: true}}
  cosine, 8 bits: {uplink: {name: cosine, bits: 8}}
  cosine, 2 bits: {uplink: {name: cosine, bits: 2}}
  kmeans, 2 bits: {uplink: {name: kmeans, bits: 2}}
  mixed, 8 and 2 bits: {uplink: mixed}
  qsgd, 8 bits: {uplink: {name: qsgd, bits: 8}}
  lattice, 8 bits: {uplink: {name: lattice, bits: 8, step: 1e-3}}
  rand_k, 10%: {uplink: {name: rand_k, keep: 0.1}}
  top_k, 1%: {uplink: {name: top_k, keep: 0.01, error_feedback: true}}
grid:
  seed: [0, 1]
