"""An attack that earns a good name first."""

import torch

import monna


@monna.attack
class Sleeper(monna.Attack):
    """Sends the honest mean for `patience` rounds. Then it pushes the models back the way they have come."""

    patience: monna.Index = 50
    decay: monna.BelowOne = 0.9

    def init(self, context):
        return {"progress": torch.zeros(context.d)}

    def apply(self, state, view):
        progress = self.decay * state["progress"] + view.updates.mean(0)
        if view.round < self.patience:
            return view.mean, {"progress": progress}
        # As far as the defence, in its present state, lets through.
        return view.push(-progress), {"progress": progress}
