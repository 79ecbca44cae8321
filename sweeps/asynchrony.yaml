# QuAFL, FedBuff and FedAvg against simulated time, with slow clients. Scaled down for two cores, to an MLP.
trial:
  dataset: fashion_mnist
  partition: {name: dirichlet, alpha: 1}
  n: 40
  protocol.local_steps: 10
  protocol.slow_share: 0.25
  protocol.time_limit: 2000
  rounds: 1000                # the time limit comes first
  eval_every: 2
methods:
  FedAvg: {protocol: {name: fedavg, clients_per_round: 10}}
  QuAFL: {protocol: {name: quafl, clients_per_round: 10, waiting_time: 9}}
  FedBuff: {protocol: {name: fedbuff, buffer_size: 10, staleness_scaling: true}}
grid:
  lr: [0.03, 0.1]
  seed: [0, 1]
