# The MNIST study of Gaucher, Dieuleveut and Hendrikx: two cliques of 13 honest nodes, each node with 8 bridges.
trial:
  protocol: {name: gossip, weights: unit}
  topology: {name: two_worlds, bridges: 8}
  honest: 26  # and f attackers attached to each
  dataset: mnist
  model: small_cnn
  partition: {name: dirichlet, alpha: 1}
  deal_among: honest
  batch_size: 64
  momentum: 0.9
  lr: 0.1
  lr_schedule: {name: inverse_time, every: 40}
  rounds: 200
  validation: 0  # nothing is tuned
grid:
  seed: [0, 1, 2]
  aggregator: [cs_plus, gts, clipped_gossip, ios, {name: balance, horizon: 200}]
  f: [1, 3, 5, 7, 9, 11]
  attack: [dissensus, spectral]
