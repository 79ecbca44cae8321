name: released
plugins: [my_components.py, hindered.py]
trial:
  model: {name: mlp, hidden: 4}
  n: 7
  f: 2
  attack: {name: alie, z: 1.2}
  lr: 0.3
  rounds: 12
  eval_every: 3
methods:
  Plug-in: {protocol: dsgd, aggregator: inner_mean, momentum: 0.5}
  MDA: {protocol: dsgd, aggregator: mda, momentum: 0.5}
  Alone: {protocol: solo}
  Poisoned: {protocol: {name: fedavg, local_steps: 2, clients_per_round: 4}, attack: label_flip}
  Undefended: {protocol: dsgd, aggregator: mean, attack: nan}
  Fragile: {protocol: dsgd, aggregator: fragile_median, momentum: 0.5}
  Stalled: {attack: stalling, momentum: 0.5}
grid:
  seed: [0, 1]
checkpoint: {every_rounds: 4}
