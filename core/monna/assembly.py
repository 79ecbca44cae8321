"""From a trial's settings to the parts of its simulation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from monna.attackers.poisoning import Poisoning, poisoning_for
from monna.context.context import Context, Inputs
from monna.context.round import Round
from monna.context.setup import Setup
from monna.data import dealing
from monna.data.augmenting import Augmenting
from monna.data.batches import Batches
from monna.data.data import Data
from monna.keys import Key
from monna.layers import Layers
from monna.nodes import Nodes
from monna.ops import on_device
from monna.protocol_base import Protocol
from monna.records.records import Records
from monna.state import State
from monna.training import building
from monna.training.evaluation import Evaluation, FurtherSet, Pair
from monna.training.flat_model import FlatModel
from monna.training.gradients import gradients_for
from monna.training.objective import Objective
from monna.training.tasks import Task
from monna.trial import Trial

_BACKDOOR = "backdoor_success"


@dataclass(frozen=True)
class Parts:
    setup: Setup
    round: Round
    nodes: Nodes
    protocol: Protocol
    evaluation: Evaluation
    flat: FlatModel


def assemble(trial: Trial, data: Data, device: torch.device) -> Parts:
    key, facts, protocol, task = Key(str(trial.seed)), data.facts, trial.protocol(), trial.task()
    flat = building.flat_model(trial.model, facts, key("model"), device)
    layers = Layers(flat.parameters.shapes)
    split = dealing.deal(trial, dealing.labels_of(data.train_y), data.client_train, flat.smallest_batch)
    # Trials share the data. A protocol is the one component that can reach it, and not just copies of it.
    x, y = (whole.to(device, copy=not trial.protocol.spec.pure) for whole in (data.train_x, data.train_y))

    context, round = Context(trial.n, trial.f_declared, layers, device, key("init"), Inputs(x)), Round()
    poisoning, augment = poisoning_for(trial, facts.classes, context.labelled("attack"), round), Augmenting.of(trial)
    batches = Batches(
        x, y, split.shards, trial.batch_size, key, poisoning=poisoning, augment=augment, smallest=flat.smallest_batch
    )
    differentiator = gradients_for(flat, building.example(facts), task)
    objective = Objective(differentiator, batches, trial.holders, split.trusted)

    state: State = {"diverged_at": torch.zeros((), dtype=torch.int64, device=device)}
    sender_ids = key("sender ids").rng().permutation(trial.n)
    records = Records(trial, layers, facts.classes, key("records"), flat.initial)
    setup = Setup(trial, key, context, protocol.has_server, sender_ids, objective, state, records)
    nodes = Nodes(setup, round, differentiator, batches, trial.resolved_privacy(facts))
    protocol.start(nodes)
    if missing := {"models", "statistics"} - state.keys():
        problem = f"leaves no {min(missing)!r} in the state: call nodes.keep_models() in its start."
        raise ValueError(f"protocol {trial.protocol.name} {problem}")

    sets = {"test": (data.test_x.to(device), data.test_y.to(device))}
    if len(split.validation):
        sets["val"] = x[on_device(split.validation, x)], y[on_device(split.validation, y)]
    further, optimum = _further_sets(task, poisoning, *sets["test"]), _optimum(trial, data, split)
    further_val = _backdoor_on_validation(poisoning, further, sets)
    evaluation = Evaluation(differentiator, state, sets, further, optimum, further_val)
    return Parts(setup, round, nodes, protocol, evaluation, flat)


def _optimum(trial: Trial, data: Data, split: dealing.Split) -> Tensor | None:
    if not (solve := trial.dataset.spec.optimum):
        return None
    honest = trial.roster.honest_rows(split.shards)
    shards = [(data.train_x[shard].cpu(), data.train_y[shard].cpu()) for shard in honest]
    return solve(shards, trial)


def _further_sets(task: Task, poisoning: Poisoning, x: Tensor, y: Tensor) -> dict[str, FurtherSet]:
    if x.is_meta:  # no examples can be picked from it
        return {}
    # The test set is shared with other trials, and large, so it is copied just for those who ask.
    of_task = {} if type(task).test_sets is Task.test_sets else task.test_sets(x.clone(), y.clone())
    further = {name: (pair, task.score) for name, pair in of_task.items()}
    # An attack's success is a share, whatever the task ranks by.
    of_attack = "accuracy" if task.has_classes else task.score
    return further | {name: (pair, of_attack) for name, pair in poisoning.test_sets(x, y).items()}


def _backdoor_on_validation(
    poisoning: Poisoning, further: dict[str, FurtherSet], sets: dict[str, Pair]
) -> dict[str, FurtherSet]:
    """With this, the choice of a rate can count a backdoor without reading the test set."""
    if _BACKDOOR not in further or "val" not in sets:
        return {}
    try:
        x, y = poisoning.test_sets(*sets["val"])[_BACKDOOR]
    except (ValueError, LookupError):  # The attack was written for the test set, and misses some of its examples.
        return {}
    _, score = further[_BACKDOOR]
    return {_BACKDOOR: ((x, y), score)} if len(y) else {}
