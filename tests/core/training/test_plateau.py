"""Where `plateau` departs from the code of its authors, as its docstring says. It agrees with torch there."""

import torch

from monna.components.schedules import Plateau


def rates(losses, lr=1.0, **options):
    schedule = Plateau(**options)
    memory, found = schedule.start(), []
    for round, loss in enumerate(losses, 1):
        schedule.observe(torch.tensor(float(loss)), memory)
        found.append(schedule.rate(lr, round, memory))
    return found


def rounds_of_cuts(found):
    return [round for round in range(2, len(found) + 1) if found[round - 1] < found[round - 2]]


def test_cuts_are_a_whole_cooldown_and_a_whole_patience_apart():
    assert rounds_of_cuts(rates([1] * 650)) == [200, 400, 600]


def test_torch_too_spaces_its_cuts_by_200_rounds():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    # Its `patience` is the number of bad rounds that it lets pass.
    theirs, found = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=99, cooldown=100), []
    for _ in range(650):
        theirs.step(1)
        found.append(optimizer.param_groups[0]["lr"])
    assert rounds_of_cuts(found) == [101, 301, 501]


def test_no_cut_comes_before_the_first_mean_is_known():
    assert rates([3, 3, 6], window=3, patience=1, cooldown=0, factor=0.5) == [1, 1, 1]


def test_a_rate_that_starts_under_min_lr_is_not_raised():
    assert rates([1] * 5, lr=0.01, window=1, patience=1, cooldown=0, min_lr=0.1) == [0.01] * 5
