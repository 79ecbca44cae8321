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
  f: [3, 7, 11]
  seed: [0, 1, 2]
  aggregator: [cs_plus, gts, clipped_gossip, ios, {name: balance, horizon: 200}]
  attack: [dissensus, spectral, {name: ascent, smoothing: 0.9, apart: true}]  # the last is not in their study
