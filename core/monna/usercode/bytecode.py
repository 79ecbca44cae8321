"""What compiled code reads and imports. A notebook's functions have no text from which to tell that."""

import dis
import itertools
from collections.abc import Iterator
from types import CodeType

from monna.usercode.mentions import IMPORTERS, Mentions

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def variables_read(code: CodeType) -> Iterator[tuple[str, ...]]:
    """Each variable from outside that the code loads, with the attributes that it then takes: ("args", "scale")."""
    for block in _blocks(code):
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname in _LOADS:
                taken = itertools.takewhile(lambda then: then.opname in _ATTRIBUTE_LOADS, steps[place + 1 :])
                yield step.argval, *(then.argval for then in taken)


def mentions_of(code: CodeType) -> Mentions:
    """Its names and its import statements. Its strings are among its constants."""
    found = Mentions()
    for block in _blocks(code):
        found.names.update(block.co_names)
        module = ""
        for step in dis.get_instructions(block):
            if step.opname == "IMPORT_NAME":
                module = step.argval
                found.modules.add(module)
            elif step.opname == "IMPORT_FROM":
                found.modules.add(f"{module}.{step.argval}")
    return found


def possible_imports(code: CodeType) -> Iterator[str]:
    """All that may be the name of a module that it imports as it runs, in a fixed order."""
    for block in _blocks(code):
        names = {step.argval for step in dis.get_instructions(block) if step.opname == "IMPORT_NAME"}
        names |= {f"{module}.{name}" for module in names for name in block.co_names}
        if not IMPORTERS.isdisjoint(block.co_names):
            strings = [constant for constant in block.co_consts if isinstance(constant, str)]
            names |= {string for string in strings if string.replace(".", "").isidentifier()}
        yield from sorted(names)


def _blocks(code: CodeType) -> Iterator[CodeType]:
    """It, and the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)
