"""The names of release 0.1's components, which no plug-in may take.

Plug-ins written for it may have any other name, so one of theirs takes the place of a later built-in of that name.
"""

_NAMES = {
    "protocol": "adaptive_fedavg dsgd fedavg fedbuff monna quafl scaffold",
    "dataset": "cifar10 cifar100 digits fashion_mnist mnist npz",
    "model": "cifar_cnn cnn cnn_bn linear mlp resnet18",
    "partition": "dirichlet iid shards similarity",
    "aggregator": (
        "aksel bulyan caf centered_clipping cge geometric_median krum mda meamed mean median medoid "
        "multi_krum nna smea trimmed_mean"
    ),
    "pre_aggregator": "arc bucketing clipping nnm",
    "attack": "alie coordinate foe gaussian inf label_flip mimic min_max min_sum nan none sign_flip",
    "lr_schedule": "constant inverse_time milestones plateau step",
    "selection": "attacker_share attackers_from attackers_until uniform",
    "server_optimizer": "adagrad adam sgd yogi",
    "codec": "cosine kmeans lattice linear mixed qsgd rand_k top_k",
    "privacy": "gaussian",
}


def is_reserved(kind: str, name: str) -> bool:
    return kind not in _NAMES or name in _NAMES[kind].split()
