"""The modules, names and attributes of release 0.1 that have moved. Each is looked up only when it is used."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from inspect import isfunction, signature
from operator import attrgetter
from types import ModuleType
from typing import Any

from monna.config import choice, identity, registry
from monna.exchange.delivery import Delivery
from monna.released.world import BuiltInMailbox
from monna.training.flat_model import FlatModel
from monna.training.local import LocalSGD
from monna.training.nodes import Nodes
from monna.training.protocol import Protocol

# A module that is gone, and the modules that hold its names now. Parents come first.
_MODULES = {
    "engine": "",
    "engine.batches": "training.batches",
    "engine.columns": "ops released.calls",
    "engine.convolution": "backends.cpu.convolution",
    "engine.data": "training.data",
    "engine.defence": "exchange.defence config.bounds released.calls",
    "engine.evaluation": "training.evaluation released.calls",
    "engine.exchange": "released.world exchange.context",
    "engine.gradients": "training.gradients released.calls",
    "engine.inbox": "exchange.batched_inbox",
    "engine.kernels": "backends.cpu.compiling",
    "engine.kernels.lanes": "backends.cpu.lanes",
    **{f"engine.kernels.{name}": f"released.kernels backends.cpu.{name}" for name in ("dense", "pooling", "products")},
    "engine.kernels.sorting": "backends.cpu.sorting released.kernels",
    "engine.keys": "keys ops",
    "engine.link": "exchange.link exchange.privacy",
    "engine.local": "training.local",
    "engine.network": "training.flat_model",
    "engine.pool": "exchange.pool ops",
    "engine.schedules": "schedules training.schedules",
    "engine.search": "exchange.search",
    "engine.settings": "config.settings",
    "engine.view": "exchange.view",
    "engine.world": "released.world training.protocol exchange.privacy ops",
    "options": "config.options",
    "protocols.server": "released.world",
    "registry": "config.registry config.choice",
    "tasks": "",
    "tasks.building": "released.calls training.building training.dealing",
    "tasks.datasets": "datasets",
    "tasks.loading": "training.loading",
    "tasks.models": "models",
    "tasks.partitions": "partitions",
    "trial": "config.trial",
}
_RENAMED = {
    "Facts": "DataFacts",
    "Inbox": "BatchedInbox",
    "Layout": "Tensors",
    "Network": "FlatModel",
    "View": "AttackView",
    "network": "flat_model",
}
_KEYWORDS = {"world": "nodes", "statistics": "running_stats"}
_ATTRIBUTES: dict[type, dict[str, Any]] = {
    registry.Entry: {"defaults": choice.defaults, "traits": property(lambda entry: vars(entry.spec))},
    choice.Choice: {
        "identity": identity.identity_of,
        "trait": lambda chosen, name, default=None: _or(getattr(chosen.spec, name, None), default),
    },
    Delivery: {"stand_ins": property(lambda cohort: 0 if cohort.has_trained_senders else len(cohort.attackers))},
    FlatModel: {
        "statistics": property(attrgetter("running_stats")),
        "initial_statistics": property(attrgetter("initial_running_stats")),
        "save_statistics": FlatModel.save_running_stats,
    },
}


def install() -> None:
    for name, homes in _MODULES.items():
        module = sys.modules[f"monna.{name}"] = ModuleType(f"monna.{name}")
        vars(module)["__getattr__"] = partial(_find, module.__name__, homes.split())
        parent, _, child = module.__name__.rpartition(".")
        setattr(sys.modules[parent], child, module)
    for owner, attributes in _ATTRIBUTES.items():
        for name, value in attributes.items():
            setattr(owner, name, value)
    for protocol in Protocol.__subclasses__():
        if protocol.has_server:
            protocol.__getattr__ = _released_part  # type: ignore[attr-defined]
    for owner in (Nodes, LocalSGD, *_family(Protocol)):
        for name, method in vars(owner).items():
            if isfunction(method) and signature(method).parameters.keys() & _KEYWORDS.values():
                setattr(owner, name, _with_released_keywords(method))


def _released_part(protocol: Any, name: str) -> Any:
    if name == "mailbox":
        return BuiltInMailbox(protocol)
    if name == "downlink":
        return protocol.broadcast._link
    raise AttributeError(f"{type(protocol).__name__!r} object has no attribute {name!r}")


def _family(base: type[Protocol]) -> list[type[Protocol]]:
    return [base, *(member for child in base.__subclasses__() for member in _family(child))]


def _with_released_keywords(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def renaming(*arguments: Any, **keywords: Any) -> Any:
        return method(*arguments, **{_KEYWORDS.get(name, name): value for name, value in keywords.items()})

    return renaming


def _find(module: str, homes: list[str], name: str) -> Any:
    # Tools that walk through all modules ask for `__file__` and its like, which must not import Numba.
    if not name.startswith("_"):
        for home in homes:
            if hasattr(found := import_module(f"monna.{home}"), current := _RENAMED.get(name, name)):
                return getattr(found, current)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value
