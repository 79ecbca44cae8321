# Patient attacks against robust rules at a server, and what weakens them. It needs no download.
trial:
  dataset: digits
  model: {name: mlp, hidden: 32}
  partition: {name: dirichlet, alpha: 1}
  trusted: 100
  protocol: dsgd
  n: 15
  f: 3
  lr: 0.3
  momentum: 0.9
  rounds: 100
methods:
  Geometric median: {aggregator: geometric_median}
  Median: {aggregator: median}
  Trimmed mean: {aggregator: trimmed_mean}
  CAF: {aggregator: caf}
  DnC: {aggregator: dnc}
  SignGuard: {aggregator: sign_guard}
  FLTrust: {aggregator: fltrust}
  NNM: &nnm {pre_aggregators: nnm, aggregator: trimmed_mean}
  NNM, clipping: {<<: *nnm, clip_norm: 1}
  NNM, weight decay: {<<: *nnm, weight_decay: 0.01}
  NNM, BatchNorm: {<<: *nnm, model: {name: mlp_norm, hidden: 32, norm: batch}}
  NNM, LayerNorm: {<<: *nnm, model: {name: mlp_norm, hidden: 32, norm: layer}}
  NNM, lr 0.1: {<<: *nnm, lr: 0.1}
  NNM, lr 0.03: {<<: *nnm, lr: 0.03}
  NNM, iid: {<<: *nnm, partition: iid}
  NNM, f 1: {<<: *nnm, f: 1}
  NNM, no momentum: {<<: *nnm, momentum: 0}
  NNM, local steps: {<<: *nnm, protocol: {name: fedavg, local_steps: 5}, momentum: null, lr: 0.1}
grid:
  attack: [none, ascent, swell, planned]
  seed: [11, 12, 13]
