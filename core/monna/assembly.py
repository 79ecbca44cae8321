"""From a trial's settings to the parts of its simulation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from monna.attackers.further_sets import further_sets
from monna.attackers.poisoning import Poisoning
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
from monna.training.evaluation import Evaluation
from monna.training.flat_model import FlatModel
from monna.training.gradients import gradients_for
from monna.training.objective import Objective
from monna.trial import Trial


@dataclass(frozen=True)
class Parts:
    setup: Setup
    round: Round
    nodes: Nodes
    protocol: Protocol
    evaluation: Evaluation
    flat: FlatModel
    poisoning: Poisoning
    split: dealing.Split


def assemble(trial: Trial, data: Data, device: torch.device) -> Parts:
    key, facts, protocol, task = Key(str(trial.seed)), data.facts, trial.protocol(), trial.task()
    flat = building.flat_model(trial.model, facts, key("model"), device)
    layers = Layers(flat.parameters.shapes)
    labels = dealing.labels_of(data.train_y)
    split = dealing.deal(trial, labels, data.client_train, flat.smallest_batch, facts.client_names)
    # Trials share the data. A protocol is the one component that can reach it, and not just copies of it.
    x, y = (whole.to(device, copy=not trial.protocol.spec.pure) for whole in (data.train_x, data.train_y))

    inputs = Inputs(x, facts.classes, facts.vocabulary)
    context, round = Context(trial.n, trial.f_declared, layers, device, key("init"), inputs), Round()
    poisoning, augment = Poisoning(trial, context.labelled("attack"), round), Augmenting.of(trial)
    batches = Batches(
        x, y, split.shards, trial.batch_size, key, poisoning=poisoning, augment=augment, smallest=flat.smallest_batch
    )
    differentiator = gradients_for(flat, building.example(facts), task)
    objective = Objective(differentiator, batches, trial.holders, split.trusted)

    state: State = {"diverged_at": torch.zeros((), dtype=torch.int64, device=device)}
    sender_ids = key("sender ids").rng().permutation(trial.n)
    records = Records(trial, layers, facts.classes, key("records"), flat.initial, state["diverged_at"])
    setup = Setup(trial, key, context, protocol.has_server, sender_ids, objective, state, records)
    nodes = Nodes(setup, round, differentiator, batches, trial.resolved_privacy(facts))
    protocol.start(nodes)
    if missing := {"models", "statistics"} - state.keys():
        problem = f"leaves no {min(missing)!r} in the state: call nodes.keep_models() in its start."
        raise ValueError(f"protocol {trial.protocol.name} {problem}")
    poisoning.join(setup)

    sets = {"test": (data.test_x.to(device), data.test_y.to(device))}
    if len(split.validation):
        sets["val"] = x[on_device(split.validation, x)], y[on_device(split.validation, y)]
    further = further_sets(task, poisoning, sets)
    evaluation = Evaluation(differentiator, state, sets, further, _optimum(trial, data, split))
    return Parts(setup, round, nodes, protocol, evaluation, flat, poisoning, split)


def _optimum(trial: Trial, data: Data, split: dealing.Split) -> Tensor | None:
    if not (solve := trial.dataset.spec.optimum):
        return None
    honest = trial.roster.honest_rows(split.shards)
    shards = [(data.train_x[shard].cpu(), data.train_y[shard].cpu()) for shard in honest]
    return solve(shards, trial)
