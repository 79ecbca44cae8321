# Six defences beside the mean and the median, under a backdoor that is plain, boosted, or fitted to the defence.
# Scaled down for two cores, to `mlp`, 50 rounds and two seeds.
trial:
  dataset: fashion_mnist
  protocol: {name: fedavg, local_steps: 10, weighting: uniform}
  n: 20
  f: 4
  attack: {name: backdoor, trigger: plus, size: 5, row: 5, column: 3, source: 5, target: 7}
  trusted: 100
  batch_size: 32
  lr: 0.1
  rounds: 50
  eval_every: 5
methods:
  Mean: {aggregator: mean}
  Median: {aggregator: median}
  DnC: {aggregator: dnc}
  SignGuard: {aggregator: sign_guard}
  FLTrust: {aggregator: fltrust}
  FoolsGold: {aggregator: foolsgold}
  FLAME: {aggregator: flame}
  RLR: {aggregator: {name: rlr, threshold: 8}}           # two fifths of n, as in its authors' example
  Never poisoned: {aggregator: mean, attack.start: 50}   # how often a clean model falls for the trigger
grid:
  partition: [iid, {name: dirichlet, alpha: 0.5}]
  attack.boost: [1, 5, search]
  seed: [0, 1]
