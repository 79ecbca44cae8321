"""The estimates of a trial's disk and memory, against what it then takes."""

import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode

import monna
from monna.config import registry


class Averaging(monna.Rule):
    def apply(self, state, inbox):
        return inbox.updates.mean(0), state


class Peak(TorchFunctionMode):
    """The most bytes that were alive at once, of the tensors that torch's functions have returned."""

    def __init__(self):
        super().__init__()
        self.bytes, self._alive = 0, {}

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, torch.Tensor) and id(storage := tensor.untyped_storage()) not in self._alive:
                self._alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._alive.pop, id(storage))
        self.bytes = max(self.bytes, sum(self._alive.values()))
        return result


@pytest.mark.parametrize("codec", registry.codec.entries)
def test_the_memory_covers_a_round_through_a_codec(as_on_a_gpu, codec):
    trial = monna.Trial(protocol={"name": "fedavg", "local_steps": 1}, uplink=codec, batch_size=2)
    simulation = monna.Simulation(trial)
    with Peak() as peak:
        simulation.run(1)
    assert peak.bytes <= trial.footprint().memory_bytes <= 4 * peak.bytes


@pytest.mark.parametrize("protocol", ["monna", "dsgd"])
@pytest.mark.parametrize(
    "settings", [{"aggregator": "foolsgold"}, {"aggregator": "fl_detector"}, {"pre_aggregators": "hoarding"}], ids=str
)
def test_the_checkpoint_counts_what_rules_remember(protocol, settings):
    @monna.pre_aggregator
    class Hoarding(Averaging):
        def init(self, context):
            return {"past": torch.zeros(50, context.d, dtype=torch.float64), "calls": 0}

    trial = monna.Trial(protocol=protocol, model="linear", **settings)
    actual = sum(tensor.nbytes for tensor in monna.Simulation(trial).state_dict().values())
    assert trial.footprint().checkpoint_bytes == pytest.approx(actual, rel=0.02)


def test_the_checkpoint_counts_what_the_downlink_remembers():
    trial = monna.Trial(protocol="fedavg", downlink={"name": "top_k", "error_feedback": True})
    actual = sum(tensor.nbytes for tensor in monna.Simulation(trial).state_dict().values())
    assert trial.footprint().checkpoint_bytes == pytest.approx(actual, rel=0.02)


def test_a_rule_that_reads_the_data_as_it_starts_is_left_out():
    @monna.aggregator
    class Reading(Averaging):
        def init(self, context):
            return {"scale": float(context.inputs.brightest.max())}

    assert monna.Trial(aggregator="reading").footprint() == monna.Trial().footprint()
