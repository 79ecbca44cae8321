"""Gradients through a defence, which is written for speed and not for autograd.

The defence is run a second time, *traced*: in plain torch, and with nothing cut loose from autograd. That run gives
only the gradients. The values are those of the ordinary run.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.autograd.graph import Node, get_gradient_edge, saved_tensors_hooks

from monna import backends
from monna.backends import cuda

_is_tracing = ContextVar("is_tracing", default=False)


class NoGradientError(ValueError):
    """Raised by `view.defend`, or by the backward pass through it, if autograd cannot follow the defence."""


def cut_loose(tensor: Tensor) -> Tensor:
    """Detached, since a rule may use autograd for its own ends. In a traced run it stays attached."""
    return tensor if _is_tracing.get() else tensor.detach()


def with_gradient(defend: Callable[[Tensor], Tensor], sent: Tensor, arrived: Tensor, title: str) -> Tensor:
    """`defend(arrived)`, whose gradient goes to `sent`, as if the codecs between those two had changed nothing."""
    values = defend(arrived)
    # A leaf of our own, which a rule that calls `backward` may spoil as it likes.
    leaf = arrived.detach().requires_grad_()
    with _explained(title), _tracing(leaf):
        traced = defend(leaf)
    nodes = _graph_of(traced)
    if get_gradient_edge(leaf).node not in nodes:
        raise NoGradientError(f"No gradient flows through {title}: its result is detached from the messages.")
    for node in nodes:
        node.register_hook(_finite)

    def backward(gradient: Tensor) -> Tensor:
        with _explained(title):
            (result,) = torch.autograd.grad(traced, leaf, gradient, retain_graph=True, materialize_grads=True)
        return result.reshape(sent.shape).to(sent)

    return _Bridge.apply(sent, values, backward)


@contextmanager
def _tracing(like: Tensor) -> Iterator[None]:
    backend = backends.of(like).traceable()
    token = _is_tracing.set(True)
    try:
        # Autograd keeps copies of what it needs, so a rule may go on to write in place.
        with backends.kept(backend, like), saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda copy: copy):
            yield
    finally:
        _is_tracing.reset(token)


@contextmanager
def _explained(title: str) -> Iterator[None]:
    """The ordinary run has passed, so what fails now fails because of autograd."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or cuda.is_fault(error):
            raise
        raise NoGradientError(f"No gradient flows through {title}, which fails under autograd: {error}") from error


def _graph_of(result: Tensor) -> set[Node]:
    nodes, waiting = set[Node](), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return nodes


def _finite(gradients: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    """A slope that is not finite counts as zero. Otherwise one distance of zero would turn all others to NaN."""
    return tuple(None if gradient is None else gradient.nan_to_num(0, 0, 0) for gradient in gradients)


class _Bridge(torch.autograd.Function):
    """Given values, with a given way back to `source`."""

    @staticmethod
    def forward(context: Any, source: Tensor, values: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
        context.way_back = backward
        return values.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.way_back(gradient), None, None
