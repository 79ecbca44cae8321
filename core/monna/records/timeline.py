"""Any number of rounds in a fixed number of slots."""

from torch import Tensor


def width(round: int, slots: int) -> int:
    """How many rounds a slot stands for, once the round with this index has begun: 1, 2, 4 and so on."""
    return 1 << (round // slots).bit_length()


def is_full(round: int, slots: int) -> bool:
    """Whether the slots must be halved to make room for this round."""
    return round > 0 and width(round, slots) > width(round - 1, slots)


def halve(table: Tensor, halves: Tensor, empty: float = 0) -> None:
    """Put `halves`, one for each pair of the table's slots, at its start."""
    table[: len(halves)] = halves.clone()
    table[len(halves) :] = empty


def slots_within(cells: int, each: int, most: int) -> int:
    """A power of two, and at least 2."""
    return 1 << max(1, min(most, cells // each).bit_length() - 1)
