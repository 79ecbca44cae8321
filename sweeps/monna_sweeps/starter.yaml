# A monna sweep. Run it with `monna run FILE`, and after any interruption type the same again.
# `monna plan FILE` lists its trials, and `monna list` every component with its options.

# name: robustness            # the MLflow experiment; default: this file's name
# plugins: [my_rules.py]      # your own rules, attacks and models

trial:                        # what every trial shares
  protocol: monna
  dataset: digits             # needs no download; also mnist, fashion_mnist, cifar10, ...
  model: mlp
  partition: {name: dirichlet, alpha: 1.0}
  n: 16                       # nodes, of which f are Byzantine
  lr: 0.5
  momentum: 0.9
  rounds: 100                 # raise it later, and trials continue, unless their attack plans for the end
  eval_every: 20

methods:                      # labelled bundles of settings, each crossed with the grid
  MoNNA: {aggregator: nna}
  Mean: {aggregator: mean}

grid:                         # every combination; add a value later, and only the new cells run
  f: [0, 3]                   # at f = 0 all attacks are one trial
  attack: [suite_2]           # the standard attacks; add others, such as {name: alie, z: 1.5}
  seed: [0]

resources: {cpus: 1, gpus: auto}              # for each trial; gpus: auto, 0, a fraction, or 1
checkpoint: {every_seconds: 60, keep: last}   # or every_rounds; keep: none drops them at the end
