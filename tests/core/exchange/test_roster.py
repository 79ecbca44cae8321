"""Who attacks."""

import pytest

import monna

HONEST, BYZANTINE, NOBODY = [0, 1, 2], [3, 4], []


@pytest.mark.parametrize(
    ("attack", "part"), [("sign_flip", "forgers"), ("label_flip", "poisoners"), ("none", "silent")]
)
def test_the_attack_decides_the_byzantine_nodes_part(attack, part):
    roster = monna.Trial(n=5, f=2, attack=attack).roster
    parts = {name: list(getattr(roster, name)) for name in ("honest", "poisoners", "forgers", "silent")}
    assert parts == {"honest": HONEST, "poisoners": NOBODY, "forgers": NOBODY, "silent": NOBODY} | {part: BYZANTINE}


@pytest.mark.parametrize(
    ("part", "nodes"),
    [("byzantine", [3, 4, 5]), ("attackers", [3, 4]), ("trainers", [0, 1, 2, 3]), ("senders", [0, 1, 2, 3, 4])],
)
def test_the_parts_add_up(part, nodes):
    roster = monna.Roster(honest=range(3), poisoners=range(3, 4), forgers=range(4, 5), silent=range(5, 6))
    assert list(getattr(roster, part)) == nodes
