plugins: [my_components.py]
trial:
  dataset: blobs
  model: {name: tanh_mlp, width: 8}
  partition: round_robin
  n: 10
  f: 2
  attack: shrink
  rounds: 40
methods:
  Ours: {aggregator: {name: inner_mean, power: 1}, pre_aggregators: [clamp], momentum: 0.5}
  One bit: {protocol: dsgd, aggregator: inner_mean, uplink: [sign], momentum: 0.5}
  Alone: {protocol: {name: solo, steps: 2}}
