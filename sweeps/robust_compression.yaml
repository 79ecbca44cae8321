# Does a defence still hold at 4 bits? Scaled down for two cores, to an MLP, 200 rounds and one seed.
trial:
  protocol: dsgd
  dataset: fashion_mnist
  partition: {name: dirichlet, alpha: 1}
  n: 26
  f: 5
  pre_aggregators: [nnm]
  aggregator: trimmed_mean
  momentum: 0.9
  rounds: 200
  eval_every: 20
methods:
  Uncompressed: {}
  linear, 4 bits: {uplink: {name: linear, bits: 4, stochastic: true}}
  qsgd, 4 bits: {uplink: {name: qsgd, bits: 4}}
  rand_k, 10%: {uplink: {name: rand_k, keep: 0.1}}
grid:
  attack: [sign_flip, alie, foe]
