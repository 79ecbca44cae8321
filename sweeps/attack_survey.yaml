# The survey from which suite_1 was chosen: 22 attacks on 17 defences, with and without momentum, among peers and with
# a server. It lacks the attacks that plan ahead.
trial:
  dataset: digits
  model: {name: mlp, hidden: 32}
  partition: dirichlet
  n: 13
  f: 3
  lr: 0.3
  rounds: 100
  eval_every: 50
methods:
  mean: {aggregator: mean}
  nna: {aggregator: nna}
  median: {aggregator: median}
  trimmed_mean: {aggregator: trimmed_mean}
  nnm + trimmed_mean: {aggregator: trimmed_mean, pre_aggregators: [nnm]}
  meamed: {aggregator: meamed}
  krum: {aggregator: krum}
  multi_krum: {aggregator: multi_krum}
  bulyan: {aggregator: bulyan, f: 2}           # its bound
  geometric_median: {aggregator: geometric_median}
  medoid: {aggregator: medoid}
  centered_clipping: {aggregator: {name: centered_clipping, radius: 0.1}}
  cge: {aggregator: cge}
  aksel: {aggregator: aksel}
  mda: {aggregator: mda}
  smea: {aggregator: smea, n: 9, f: 2}         # its cost
  caf: {aggregator: caf}
grid:
  protocol: [monna, dsgd]
  momentum: [0, 0.9]
  attack:
    - sign_flip
    - foe
    - {name: alie, z: search}
    - alie
    - coordinate
    - min_max
    - min_sum
    - mimic
    - gaussian
    - nan
    - inf
    - label_flip
    - poisoned_fl
    - rop
    - fang
    - {name: fang, against: krum}
    - ascent
    - {name: ascent, direction: signs, smoothing: 0.9}
    - {name: ascent, smoothing: 0.9, apart: true}
    - {name: ascent, shadow: 0.1}
    - {name: ascent, shadow: 0.3, direction: signs}
    - {name: ascent, shadow: 0.3, apart: true}
checkpoint: {keep: none}
