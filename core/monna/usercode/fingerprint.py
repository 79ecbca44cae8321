"""A hash of a live value, such as a function of a notebook, that is the same in every process.

A function counts by its compiled code, since a notebook has no file, and a script's may have been edited since it
started. The values that it reads count with it. What belongs to a published library counts only by its name.
"""

import argparse
import dis
import hashlib
import importlib
import itertools
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from pydantic import BaseModel

from monna.usercode import installed
from monna.usercode.generators import Position, is_generator
from monna.usercode.mentions import IMPORTERS, Mentions
from monna.usercode.values import is_scalar, is_torch_s, parts_of

_SCALARS = (type(None), bool, int, float, complex, str)
_NAMESPACES = (ModuleType, SimpleNamespace, argparse.Namespace)
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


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
"""How values are taken apart, both to be hashed and to be sent."""


class Fingerprint:
    """The `digest` of a value, and what was met on the way."""

    def __init__(self, value: Any) -> None:
        self.mentions = Mentions()
        self.scripts: set[str] = set()
        """The modules that hold some of its code, and that no other process could import."""
        self.settable: dict[tuple[str, str], Any] = {}
        """What it reads from the user's own modules, and a script may have set: by `module:Class`, and name."""
        self.positions: list[Position] = []
        """Of the random generators that it reads."""
        # Each value is held, so that no other gets its address.
        self._known: dict[int, tuple[Any, str]] = {}
        self.digest = self._of(value)

    def _of(self, value: Any) -> str:
        if type(value) is str:
            self.mentions.strings.add(value)
        if type(value) in _SCALARS:
            return repr(value)
        if type(value) is bytes:
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            parts = [type(value).__name__, *map(self._of, self._parts(value))]
            self._known[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        match value:
            case _ if type(value) in (list, tuple):
                return value
            case _ if type(value) is dict:
                return value.items()
            case set() | frozenset():
                return sorted(map(self._of, value))
            case _ if is_torch_s(value, "Tensor"):
                return _of_tensor(value)
            case np.ndarray() if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
                return _of_array(value)
            case Enum():
                return type(value), value.name, value.value
            case ModuleType():
                return self._of_module(value)
            case FunctionType():
                return self._of_function(value)
            case type():
                return self._of_class(value)
            case CodeType():
                counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
                names = " ".join([*value.co_names, *value.co_varnames, *value.co_freevars]).encode()
                return value.co_code, value.co_exceptiontable, value.co_consts, names, counts
        return self._of_object(value)

    def _home(self, module: str) -> str:
        if installed.own_file(module):
            self.mentions.modules.add(module)
            return "own module"
        if installed.is_importable(module):
            return "library"
        self.scripts.add(module)
        return "script"

    def _named(self, value: Any) -> list[bytes]:
        """Without the submodule, which a library may move. As bytes, so that it is taken for no string of the code."""
        self.mentions.names.add(value.__name__)
        return [f"{str(value.__module__).partition('.')[0]} {value.__qualname__}".encode()]

    def _of_module(self, module: ModuleType) -> Any:
        """Code that holds a whole module may read any of its values."""
        if self._home(module.__name__) == "library":
            return [module.__name__.encode()]
        variables = vars(module)
        names = sorted(name for name in variables if not name.startswith("__"))
        return [(name.encode(), self._global(module.__name__, variables, name)) for name in names]

    def _of_class(self, cls: type) -> Any:
        if (home := self._home(cls.__module__)) == "library":
            return self._named(cls)
        # Python and libraries keep their own notes under names such as `__doc__`, some only once the class is used.
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("__") or isinstance(member, FunctionType | classmethod | staticmethod)
        }
        if home == "own module" and "<" not in cls.__qualname__:
            owner = f"{cls.__module__}:{cls.__qualname__}"
            self.settable |= {(owner, name): each for name, each in members.items() if self._is_settable(name, each)}
        fields = cls.model_fields if issubclass(cls, BaseModel) else {}
        defaults = [(name, field.default, field.default_factory) for name, field in fields.items()]
        return cls.__bases__, " ".join(members).encode(), list(members.values()), defaults

    def _of_function(self, function: FunctionType) -> Any:
        if self._home(str(function.__module__)) == "library" and "<" not in function.__qualname__:
            return self._named(function)
        closure = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                closure[name] = cell.cell_contents
        given = function.__defaults__, function.__kwdefaults__, vars(function)
        module = str(function.__globals__.get("__name__"))
        if self._home(module) == "library":  # a decorator's wrapper around the user's function
            return function.__code__.co_qualname.encode(), given, closure
        read = {}
        for name, *attributes in self._chains(function.__code__):
            if name in closure:
                read[name, *attributes] = self._followed(closure[name], attributes)
            elif name in function.__globals__:
                read[name, *attributes] = self._followed(self._global(module, function.__globals__, name), attributes)
        return function.__code__, given, [*read.values(), *self._imported(function.__code__)]

    def _imported(self, code: CodeType) -> Iterator[ModuleType]:
        """The user's own modules that the code imports as it runs, whether or not it has run yet."""
        names = {step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"}
        names |= {f"{module}.{name}" for module in names for name in code.co_names}
        if not IMPORTERS.isdisjoint(code.co_names):
            names |= {each for each in code.co_consts if isinstance(each, str) and each.replace(".", "").isidentifier()}
        for name in sorted(names):
            if (file := installed.own_file(name)) and file.is_file():
                with suppress(Exception):  # it fails again, and says why, if the code gets that far
                    yield importlib.import_module(name)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._imported(constant)

    def _chains(self, code: CodeType) -> Iterator[list[str]]:
        """Each variable that the code loads, with the attributes that it then takes. It also notes the imports."""
        self.mentions.names.update(code.co_names)
        steps, module = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"], ""
        for place, step in enumerate(steps):
            if step.opname in _LOADS:
                taken = itertools.takewhile(lambda then: then.opname in _ATTRIBUTE_LOADS, steps[place + 1 :])
                yield [step.argval, *(then.argval for then in taken)]
            elif step.opname == "IMPORT_NAME":
                self.mentions.modules.add(module := step.argval)
            elif step.opname == "IMPORT_FROM":
                self.mentions.modules.add(f"{module}.{step.argval}")
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._chains(constant)

    def _followed(self, value: Any, attributes: list[str]) -> Any:
        """Only `args.scale` of `args`, whose other attributes may differ between two calls of one script."""
        for name in attributes:
            if not (isinstance(value, _NAMESPACES) and name in vars(value)):
                break
            if not isinstance(value, ModuleType):
                value = vars(value)[name]
            elif self._home(value.__name__) != "library":
                value = self._global(value.__name__, vars(value), name)
            else:
                break
        return value

    def _global(self, module: str, variables: dict[str, Any], name: str) -> Any:
        """A worker makes anew from a module's text what cannot be sent, so only that text counts for it."""
        value = variables[name]
        if self._home(module) == "script":
            return value
        if not name.startswith("__") and self._is_settable(name, value):
            self.settable[f"{module}:", name] = value
            return value
        return value if isinstance(value, ModuleType | FunctionType | type) else None

    def _is_settable(self, name: str, value: Any) -> bool:
        """Whatever can be sent, but for the definitions that a module's text makes."""
        if isinstance(value, FunctionType | type):
            return self._home(str(value.__module__)) != "own module" or value.__name__ != name
        if isinstance(value, ModuleType) or hasattr(type(value), "__get__"):
            return False
        return is_plain(value) or _can_be_pickled(value)

    def _of_object(self, value: Any) -> Any:
        if type(value) not in REDUCERS and "__wrapped__" in getattr(value, "__dict__", ()):
            return type(value), value.__wrapped__  # a compiled function, whose state is a cache
        try:
            reduced = REDUCERS[type(value)](value) if type(value) in REDUCERS else value.__reduce_ex__(4)
        except Exception:  # a lock or the like, which no worker can be sent
            return [type(value)]
        if isinstance(reduced, str):
            return type(value), reduced.encode()
        if is_generator(value):
            self.positions.append(Position(value))
        _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if type(state) is dict:
            lazy = {name for name in state if isinstance(getattr(type(value), str(name), None), cached_property)}
            state = {name: part for name, part in state.items() if name not in lazy}
        return type(value), arguments, state, list(items or ()), list(pairs or ())


def _of_tensor(tensor: Any) -> list[Any]:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return []
    plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    # NumPy lacks some of torch's types, so it is given their bytes.
    flat = plain.cpu().flatten().clone(memory_format=torch.contiguous_format)
    return [str(tensor.dtype), tuple(tensor.shape), *_of_array(flat.view(torch.uint8).numpy())]


def _of_array(array: np.ndarray) -> list[Any]:
    """It may be a whole data set, so it is hashed where it lies."""
    return [str(array.dtype), array.shape, hashlib.sha256(np.ravel(array).view(np.uint8).data).digest()]


def _can_be_pickled(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def is_plain(value: Any) -> bool:
    parts = vars(value).values() if isinstance(value, SimpleNamespace | argparse.Namespace) else parts_of(value)
    if parts is None:
        return is_scalar(value) or isinstance(value, np.ndarray) or is_torch_s(value, "Tensor")
    return all(map(is_plain, parts))
