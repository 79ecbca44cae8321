"""Rules and attacks that are classes, and the state that they keep."""

from collections.abc import Callable, Mapping
from copy import copy
from inspect import getattr_static
from typing import Any

import torch
from torch import Tensor

from monna.attributes import Attributes
from monna.config.choice import Choice
from monna.config.options import Configurable
from monna.context.context import Context
from monna.state import State


class Stateful(Configurable):
    def init(self, context: Context) -> Mapping[str, Any]:
        """Return the state before the first round: tensors or numbers by name, whose shapes and types never change.

        The default is no state. Constants may be set on `self` here, but no attribute may change later.
        """
        return {}


class Memory:
    """Such a component, with one state for each of its `owners`. These live in `state`, and so in checkpoints."""

    def __init__(self, choice: Choice, context: Context, owners: int, state: State, prefix: str) -> None:
        self.title = f"{choice.entry.kind} {choice.name}"
        with context.key.for_users(context.device):
            self.component = choice()
            initial = self.component.init(context)
        self._rows = {
            name: tensor.to(context.device).expand(owners, *tensor.shape).contiguous().clone()
            for name, tensor in self._tensors(initial, "init").items()
        }
        state |= {f"{prefix}.{name}": rows for name, rows in self._rows.items()}
        self._attributes = None if choice.spec.pure else Attributes(self.component)
        self._unused = _with_own_scratch(self.component)

    def apply(self, owner: int, argument: object, advance: bool) -> Any:
        """The component's result. It gets a copy of the state, and the new one is kept only to `advance`."""
        returned = self.component.apply(self.state_of(owner), argument)
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise ValueError(f"{self.title}: apply must return a pair, of its result and its new state.")
        if advance:
            self.check_attributes()
            self.keep(owner, returned[1], "apply")
        return returned[0]

    def state_of(self, owner: int) -> State:
        """A copy."""
        return {name: rows[owner].clone() for name, rows in self._rows.items()}

    def states_of(self, owners: Tensor) -> State:
        """Copies, with a row for each of the owners."""
        return {name: rows.index_select(0, owners) for name, rows in self._rows.items()}

    def with_states(self, change: Callable[[Tensor], Tensor]) -> "Memory":
        """One to try things on, with each tensor of all owners' states changed."""
        other = copy(self)
        other.component, other._rows = self.spare_component(), {name: change(rows) for name, rows in self._rows.items()}
        return other

    def spare_component(self) -> Any:
        """A copy as `init` left it, so that a search leaves nothing behind, and goes the same way after a resume."""
        return _with_own_scratch(self._unused)

    def check_attributes(self) -> None:
        if self._attributes and (changed := self._attributes.changed()):
            raise ValueError(
                f"{self.title} changed self.{changed[0]}, which a resume would lose and all receivers would share. "
                "Return it from init, and keep it in the state."
            )

    def keep(self, owner: int, returned: object, method: str) -> None:
        """Store the state that this method of the component has returned."""
        new = self._tensors(returned, method)
        if new.keys() != self._rows.keys():
            problem = f"{method} returned the state {list(new)}, but init gave {list(self._rows)}"
            raise ValueError(f"{self.title}: {problem}.")
        for name, tensor in new.items():
            row = self._rows[name][owner]
            if tensor.shape != row.shape or not torch.can_cast(tensor.dtype, row.dtype):
                raise ValueError(
                    f"{self.title}: init made {name!r} {row.dtype} of shape {tuple(row.shape)}, but {method} returned "
                    f"{tensor.dtype} of shape {tuple(tensor.shape)}."
                )
            row.copy_(tensor)

    def _tensors(self, state: Any, method: str) -> State:
        try:
            return {name: torch.as_tensor(value).detach() for name, value in state.items()}
        except (AttributeError, RuntimeError, TypeError, ValueError):
            problem = f"the state from {method} must be a dictionary of tensors or numbers"
            raise ValueError(f"{self.title}: {problem}, not {state!r:.200}.") from None


def _with_own_scratch(component: Any) -> Any:
    """A copy that shares all but its scratch space."""
    other = copy(component)
    for name in dir(other):
        if name.startswith("scratch") and isinstance(held := getattr_static(other, name), Tensor | dict | list):
            setattr(other, name, held.clone() if isinstance(held, Tensor) else copy(held))
    return other
