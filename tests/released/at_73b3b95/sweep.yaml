# Every method but Plain names a component whose default has changed since.
name: defaults
plugins: [hindered.py]
trial:
  model: {name: mlp, hidden: 4}
  n: 7
  f: 2
  lr: 0.3
  rounds: 12
  eval_every: 3
methods:
  Plain: {attack: foe, momentum: 0.5}
  ALIE: {attack: alie, aggregator: trimmed_mean, momentum: 0.5}
  Coded: {protocol: dsgd, attack: foe, aggregator: median, uplink: [qsgd], momentum: 0.5}
  Counting: {attack: sign_flip, aggregator: foolsgold, momentum: 0.5}
  Buffered: {protocol: {name: fedbuff, buffer_size: 5, local_steps: 2}, attack: sign_flip, aggregator: median}
  Stalled: {protocol: dsgd, attack: stalling, aggregator: centered_clipping, momentum: 0.5}
grid:
  seed: [0, 1]
checkpoint: {every_rounds: 4}
