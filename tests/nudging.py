"""`pytest -p tests.nudging --nudge 1` moves random inputs and initial weights by one rounding error.

A test that then fails sits on a tie or a kink, and would fail on some other processor.
"""

import pytest
import torch

_SCRAMBLER = 2_654_435_761


def nudged(values, seed):
    """Each float32 becomes one of its neighbours, or stays. Equal values move alike, so exact reruns stay exact."""
    if values.dtype != torch.float32 or values.is_meta:
        return values
    bits = values.view(torch.int32)
    steps = (((bits.long() + seed) * _SCRAMBLER) >> 16) % 3 - 1
    return torch.where(values == 0, values, (bits + steps.int()).view(torch.float32))


def pytest_addoption(parser):
    parser.addoption("--nudge", type=int, default=1, metavar="SEED", help="decides which way each number moves")


def pytest_configure(config):
    seed, patch = config.getoption("nudge"), pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)

    def nudging(draw):
        def drawn(*arguments, **options):
            values = draw(*arguments, **options)
            values.detach().copy_(nudged(values.detach(), seed))
            return values

        return drawn

    patch.setattr(torch, "randn", nudging(torch.randn))
    # torch.nn's layers draw their weights with this.
    patch.setattr(torch.Tensor, "uniform_", nudging(torch.Tensor.uniform_))
