"""How a script's live values are taken apart, both to be hashed and to be sent to a worker."""

import importlib
import io
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any

import cloudpickle


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)


REDUCERS = ChainMap[type, Callable[[Any], Any]](
    {
        # cloudpickle fails on these two when a script defines them.
        type(lru_cache(len)): lambda cached: (_cached, (cached.__wrapped__, cached.cache_parameters())),
        cached_property: lambda lazy: (cached_property, (lazy.func,), {"attrname": lazy.attrname}),
    },
    cloudpickle.Pickler.dispatch_table,
)


class Pickler(cloudpickle.Pickler):
    dispatch_table = REDUCERS

    @classmethod
    def pickled(cls, value: Any) -> bytes:
        stream = io.BytesIO()
        cls(stream).dump(value)
        return stream.getvalue()

    @classmethod
    def can_pickle(cls, value: Any) -> bool:
        try:
            cls.pickled(value)
        except Exception:
            return False
        return True

    def reducer_override(self, value: Any) -> Any:
        # cloudpickle fails on modules of a class of their own, and adds `torch.ops` wherever it sees `monna.ops`.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)
        return super().reducer_override(value)


@contextmanager
def by_value(names: Collection[str]) -> Iterator[None]:
    """Within it, the functions and classes of these modules are pickled whole, and not as their names."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in map(sys.modules.get, names) if module and module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
