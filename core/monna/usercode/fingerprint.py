"""A hash of a live value, such as a function of a notebook, that is the same in every process.

A function counts by its compiled code, since a notebook has no file, and a script's may have been edited since it
started. The values that it reads count with it. What belongs to a published library counts only by its name.
"""

import argparse
import hashlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from monna.usercode import bytecode, own_modules
from monna.usercode.generators import Position, is_generator
from monna.usercode.mentions import Mentions
from monna.usercode.pickling import REDUCERS, Pickler
from monna.usercode.values import is_plain, is_torch_s

ModuleValues = dict[tuple[str, str], Any]
"""Values of modules and of their classes, each under its owner, as `module:` or `module:Class`, and its name."""

_HASHED_AS_REPR = (type(None), bool, int, float, complex, str)
_NAMESPACES = (ModuleType, SimpleNamespace, argparse.Namespace)


class Fingerprint:
    """The `digest` of a value, and what was met on the way."""

    def __init__(self, value: Any) -> None:
        self.mentions = Mentions()
        self.scripts: set[str] = set()
        """The modules that hold some of its code, and that no other process could import."""
        self.module_values: ModuleValues = {}
        """What it reads from the user's own modules, and a script may have set."""
        self.positions: list[Position] = []
        """Where each random generator that it reads stands."""
        # Each value is held, so that no other gets its address.
        self._known: dict[int, tuple[Any, str]] = {}
        self.digest = self._of(value)

    def _of(self, value: Any) -> str:
        """A value is hashed as its type and the hashes of its parts."""
        if type(value) is str:
            self.mentions.strings.add(value)
        if type(value) in _HASHED_AS_REPR:
            return repr(value)
        if type(value) is bytes:
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"  # in case it holds itself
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

    def _home(self, module: str) -> Literal["own module", "library", "script"]:
        """Whose the module is. This also notes that it was met."""
        if own_modules.own_file(module):
            self.mentions.modules.add(module)
            return "own module"
        if own_modules.is_importable(module):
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
            self.module_values |= {
                (owner, name): each for name, each in members.items() if self._is_settable(name, each)
            }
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
        code, read = function.__code__, {}
        self.mentions.add(bytecode.mentions_of(code))
        for name, *attributes in bytecode.variables_read(code):
            if name in closure:
                read[name, *attributes] = self._followed(closure[name], attributes)
            elif name in function.__globals__:
                read[name, *attributes] = self._followed(self._global(module, function.__globals__, name), attributes)
        return code, given, [*read.values(), *_own_modules_imported_by(code)]

    def _followed(self, value: Any, attributes: Sequence[str]) -> Any:
        """Of `args.scale`, only `scale` counts: the rest of `args` may differ between two calls of one script."""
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
        """What counts of a global variable. What cannot be sent does not, as a worker makes it from the text."""
        value = variables[name]
        if self._home(module) == "script":
            return value
        if not name.startswith("__") and self._is_settable(name, value):
            self.module_values[f"{module}:", name] = value
            return value
        return value if isinstance(value, ModuleType | FunctionType | type) else None

    def _is_settable(self, name: str, value: Any) -> bool:
        """Whether a script may have put it there: it can be sent, and is no definition of the module's text."""
        if isinstance(value, FunctionType | type):
            return self._home(str(value.__module__)) != "own module" or value.__name__ != name
        if isinstance(value, ModuleType) or hasattr(type(value), "__get__"):
            return False
        return is_plain(value) or Pickler.can_pickle(value)

    def _of_object(self, value: Any) -> Any:
        """Any other object counts by what pickle would send of it."""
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


def _own_modules_imported_by(code: CodeType) -> Iterator[ModuleType]:
    """Those that it imports as it runs count whether or not it has run yet, so they are imported now."""
    for name in bytecode.possible_imports(code):
        if (file := own_modules.own_file(name)) and file.is_file():
            with suppress(Exception):  # it fails again, and says why, if the code gets that far
                yield importlib.import_module(name)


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
