"""A simulator of Byzantine-robust learning that keeps all nodes in one matrix.

`interface.py` lists the public names. They are imported when one is first used, so that `monna.config`,
`monna.usercode` and the errors can be had without waiting for torch.
"""

import importlib
import importlib.util
import typing

from monna.errors import BoundError as BoundError
from monna.errors import SettingError as SettingError
from monna.errors import nearest as nearest

if typing.TYPE_CHECKING:
    from monna.interface import *  # noqa: F403
else:

    def __getattr__(name):
        # Python also asks here for each `from monna import submodule`, even while the interface is being imported.
        if name.isidentifier() and importlib.util.find_spec(f"monna.{name}"):
            return importlib.import_module(f"monna.{name}")
        # Tools probe every module for names such as `__wrapped__`.
        if name == "__all__" or not name.startswith("_"):
            interface = importlib.import_module("monna.interface")
            if name in ("__all__", *interface.__all__):
                return globals().setdefault(name, getattr(interface, name))
        raise AttributeError(f"module 'monna' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
