"""Bounding the running statistics that clients send.

They do not pass through the rule, so one client could otherwise ruin a server's model.
"""

import torch
from torch import Tensor

from monna.training.running_stats import RunningStats

# In median distances. Clients with uneven data stay within it, and keep their statistics as they are.
_REACH = 5


def pulled_in(running_stats: Tensor, layout: RunningStats) -> Tensor:
    """The clients' rows, with each buffer that lies too far from the clients' median moved towards it."""
    if len(running_stats) < 3:
        return running_stats
    result = running_stats.clone()
    for name, span in layout.items():
        if name in layout.counts:
            continue
        rows = result[:, span]
        median = rows.nanmedian(0).values
        # A constant buffer may hold infinities, as an attention mask does.
        offsets = torch.where(rows == median, 0, rows - median).double()
        distances = offsets.norm(dim=1, keepdim=True).nan_to_num_(torch.inf, torch.inf)
        reach = _REACH * distances.sort(0).values[len(rows) // 2]
        nearer = median + (offsets * (reach / distances)).nan_to_num_(0, 0, 0).to(rows.dtype)
        rows.copy_(torch.where(distances > reach, nearer, rows))
    return result
