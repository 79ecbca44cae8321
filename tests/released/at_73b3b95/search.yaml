name: search
trial: {protocol: dsgd, model: {name: mlp, hidden: 4}, n: 7, f: 2, momentum: 0.5, rounds: 6, eval_every: 6}
methods:
  Median: {aggregator: median}
grid:
  attack: [sign_flip, alie]
  lr: [0.1, 0.3]
search: {widen: 2}
