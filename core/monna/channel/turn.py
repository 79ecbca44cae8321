"""One call of an exchange."""

from dataclasses import dataclass

import numpy as np

from monna.context.meaning import Meaning
from monna.graph.delivery import Delivery
from monna.keys import Key


@dataclass(frozen=True)
class Turn:
    """All that the steps of an exchange need to know beside the messages themselves."""

    delivery: Delivery
    """Who hears whom."""
    meaning: Meaning
    """Whether the messages are models, updates or gradients, and how one turns into another."""
    key: Key
    """The root of all its random draws."""
    sender_ids: np.ndarray
    """The id under which rules see each node."""
    shuffles: bool
    """Whether each inbox gets a random order."""
