"""How much disk and memory a trial will need."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import torch

from monna.config.choice import Choice
from monna.config.settings import Settings
from monna.context.context import Context, Inputs
from monna.data.facts import DataFacts
from monna.defence.inbox import Rule
from monna.keys import Key
from monna.protocol_base import Protocol
from monna.training import building
from monna.training.gradients import VMAP_EXAMPLES

_FLOAT_BYTES = 4
# A language model is read, built and tried as a trial starts. This many further copies fit the peak with DistilBERT.
_STARTING_COPIES = 4
# A codec works on one tensor at a time. This many further copies of it fit the peaks of `kmeans` and `lattice`.
_CODING_COPIES = 6


@dataclass(frozen=True)
class Footprint:
    """Estimates of one checkpoint, and of the data and the working memory beyond the libraries'."""

    checkpoint_bytes: int
    memory_bytes: int

    @classmethod
    def of(cls, settings: Settings, facts: DataFacts) -> "Footprint":
        protocol, model = settings.protocol(), building.outline(settings.model, facts)
        d, running_stats, activations, _ = model.sizes
        stored_rows, working_rows = protocol.rows(settings)
        stored_rows += settings.senders * sum(stage().remembers() for stage in settings.uplink)
        stored_rows += sum(stage().remembers() for stage in settings.downlink)
        if settings.has_absences and not protocol.has_server:
            working_rows += 3 * settings.trainers  # The rows of the peers that are there are copied out.
        state_bytes = _FLOAT_BYTES * stored_rows * (d + running_stats) + _rules_bytes(settings, protocol, facts)
        data = (facts.train_size + facts.test_size) * building.example(facts)[0].numel()
        # As on a GPU, where many nodes' batches pass at once, unless they are texts.
        batch = protocol.largest_batch(settings)
        at_once = batch if facts.vocabulary else max(batch, min(settings.senders * batch, VMAP_EXAMPLES))
        passing = activations * at_once
        coding = _CODING_COPIES * _coded_at_once(settings, protocol) * max(model.layers.sizes)
        # A checkpoint is a second copy of the state.
        changing = 2 * state_bytes + _FLOAT_BYTES * (working_rows * d + passing + coding + data)
        starting = _STARTING_COPIES * (model.constant_bytes + _FLOAT_BYTES * d) if facts.vocabulary else 0
        # The module is copied as it is built.
        return cls(state_bytes, changing + 2 * model.constant_bytes + starting)


def _coded_at_once(settings: Settings, protocol: Protocol) -> int:
    """How many messages pass through a codec together, as they do on a GPU."""
    if settings.uplink or any(stage().needs_reference for stage in settings.downlink):
        return int(protocol.inbox(settings)[0]) if protocol.has_server else settings.senders
    return int(bool(settings.downlink))


def _rules_bytes(settings: Settings, protocol: Protocol, facts: DataFacts) -> int:
    """What the pre-aggregators and the rule remember, for all receivers of one kind of message."""
    rules = [step for step in (*settings.pre_aggregators, settings.aggregator) if step.entry.is_a(Rule)]
    of_one = sum(_state_bytes(rule, settings.n, settings.f_declared, settings.model, facts) for rule in rules)
    return of_one if protocol.has_server else of_one * settings.honest


@lru_cache(maxsize=256)
def _state_bytes(rule: Choice, n: int, f: int, model: Choice, facts: DataFacts) -> int:
    """The size of the state that its `init` returns on the meta device, where tensors take no memory."""
    layers, key = building.outline(model, facts).layers, Key("footprint")
    # An `init` that reads a tensor's values cannot run there, which must not stop a plan.
    with suppress(Exception), key.for_users(), torch.device("meta"):
        x = torch.empty(facts.train_size, *facts.shape, dtype=facts.dtype)
        state = rule().init(Context(n, f, layers, x.device, key, Inputs(x, facts.classes, facts.vocabulary)))
        return sum(torch.as_tensor(value).nbytes for value in state.values())
    return 0
