# Eight hospitals train together, and two of them attack. wards.csv is synthetic.
trial:
  dataset:
    name: csv
    path: wards.csv
    label: outcome
    client: hospital
    features: [age, admission, pulse, lactate, smoker]
  partition: natural
  model: linear
  protocol: dsgd
  n: 8
  f: 2
  momentum: 0.9
  rounds: 100
  eval_every: 10
methods:
  Mean: {aggregator: mean}
  NNM + median: {aggregator: median, pre_aggregators: [nnm]}
grid:
  attack: [sign_flip, label_flip, ascent]
  seed: [0, 1]
