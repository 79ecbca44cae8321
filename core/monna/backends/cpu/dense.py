"""A whole training step of linear layers with ReLU between them, node after node.

Each node's weights are read from memory once and updated while they are in the cache, and no gradient is written out
unless it is asked for. On a large grid of nodes, memory rather than arithmetic is the limit.
"""

import numpy as np

from monna.backends.cpu.compiling import kernel, part, regrouped
from monna.backends.cpu.lanes import LANES, aligned_zeros
from monna.backends.cpu.products import TILE_ROWS, copy_run, gathered_product


@kernel
def train(
    models: np.ndarray,
    widths: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    sizes: np.ndarray,
    decay: np.ndarray,
    gradients: np.ndarray,
    momenta: np.ndarray,
    fresh: np.float32,
    lr: np.float32,
) -> np.ndarray:
    """With g the gradient plus `decay` x θ: store g, set m += `fresh` x (g - m), and step θ by -lr x m (or g).

    Empty `gradients` or `momenta` are left out, a single row of `models` serves all nodes, and `widths` are the
    input's and each layer's. Returns the losses.
    """
    nodes, batch, layers = len(x), x.shape[1], len(widths) - 1
    padded = [(width + LANES - 1) // LANES * LANES for width in widths]
    values = [aligned_zeros((batch, width), x) for width in padded]
    errors = [aligned_zeros((batch, width), x) for width in padded]
    starts, units, examples = [0], np.arange(max(padded)), np.arange(batch)
    for layer in range(layers):
        starts.append(starts[layer] + (widths[layer] + 1) * widths[layer + 1])
    losses, nothing = np.empty(nodes, np.float32), np.empty(0, np.float32)
    for node in range(nodes):
        model, size = models[node % len(models)], sizes[node]
        gradient = gradients[node] if len(gradients) else nothing
        momentum = momenta[node] if len(momenta) else nothing
        for example in range(size):
            copy_run(x, (node * batch + example) * widths[0], values[0], example * padded[0], widths[0])
        for layer in range(layers):
            own = model[starts[layer] : starts[layer + 1]]
            _forward(values[layer][:size], own, widths[layer], widths[layer + 1], values[layer + 1], layer < layers - 1)
        losses[node] = _cross_entropy(values[layers][:size], y[node], widths[layers], errors[layers])

        for layer in range(layers - 1, -1, -1):
            inputs, outputs, start, error = widths[layer], widths[layer + 1], starts[layer], errors[layer + 1][:size]
            if layer:
                _backward(error, model[start:], inputs, outputs, values[layer], errors[layer])
            tile, flat = aligned_zeros((TILE_ROWS, padded[layer]), x), error.ravel()
            for example in range(size):
                examples[example] = example * padded[layer + 1]
            for first in range(0, outputs, TILE_ROWS):
                rows = units[first : min(first + TILE_ROWS, outputs)]
                gathered_product(flat, rows, examples[:size], values[layer], tile)
                for row in range(len(rows)):
                    at = start + (first + row) * inputs
                    _update(tile[row, :inputs], at, model, gradient, momentum, decay[node], fresh, lr)
            _sum_into_first(error)
            _update(error[0, :outputs], start + outputs * inputs, model, gradient, momentum, decay[node], fresh, lr)
    return losses


@regrouped
def _forward(x: np.ndarray, layer: np.ndarray, inputs: int, outputs: int, out: np.ndarray, relu: bool) -> None:
    """Two units against five examples at a time. A short last tile repeats its final unit or example."""
    last = len(x) - 1
    for j0 in range(0, outputs, 2):
        j1 = min(j0 + 1, outputs - 1)
        w0, w1 = layer[j0 * inputs :], layer[j1 * inputs :]
        for i in range(0, len(x), 5):
            x0, x1, x2 = x[i], x[min(i + 1, last)], x[min(i + 2, last)]
            x3, x4 = x[min(i + 3, last)], x[min(i + 4, last)]
            a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = np.float32(0)
            for c in range(inputs):
                a0, b0 = a0 + x0[c] * w0[c], b0 + x0[c] * w1[c]
                a1, b1 = a1 + x1[c] * w0[c], b1 + x1[c] * w1[c]
                a2, b2 = a2 + x2[c] * w0[c], b2 + x2[c] * w1[c]
                a3, b3 = a3 + x3[c] * w0[c], b3 + x3[c] * w1[c]
                a4, b4 = a4 + x4[c] * w0[c], b4 + x4[c] * w1[c]
            for offset, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4))):
                out[min(i + offset, last), j0], out[min(i + offset, last), j1] = a, b
    bias = layer[outputs * inputs :]
    for i in range(len(x)):
        for j in range(outputs):
            value = out[i, j] + bias[j]
            out[i, j] = np.float32(0) if relu and value < 0 else value


@part
def _cross_entropy(logits: np.ndarray, labels: np.ndarray, classes: int, error: np.ndarray) -> float:
    """The mean loss; its derivative goes to `error`."""
    loss = 0.0
    for i in range(len(logits)):
        top, total = logits[i, 0], 0.0
        for c in range(classes):
            top = max(top, logits[i, c])
        for c in range(classes):
            error[i, c] = np.exp(logits[i, c] - top)
            total += error[i, c]
        for c in range(classes):
            error[i, c] = (error[i, c] / total - (c == labels[i])) / len(logits)
        loss += np.log(total) + top - logits[i, labels[i]]
    return loss / len(logits)


@part
def _backward(
    error: np.ndarray, weights: np.ndarray, inputs: int, outputs: int, x: np.ndarray, out: np.ndarray
) -> None:
    """The errors of a layer's inputs, taken back through their ReLU."""
    for i in range(len(error)):
        below = out[i]
        below[:] = 0
        for j in range(outputs):
            row, factor = weights[j * inputs :], error[i, j]
            for c in range(inputs):
                below[c] += factor * row[c]
        for c in range(inputs):
            below[c] *= np.float32(x[i, c] > 0)


@part
def _sum_into_first(rows: np.ndarray) -> None:
    for i in range(1, len(rows)):
        for c in range(rows.shape[1]):
            rows[0, c] += rows[i, c]


@part
def _update(
    direction: np.ndarray,
    at: int,
    model: np.ndarray,
    gradient: np.ndarray,
    momentum: np.ndarray,
    decay: np.float32,
    fresh: np.float32,
    lr: np.float32,
) -> None:
    size, weights = len(direction), model[at:]
    if decay:
        for c in range(size):
            direction[c] += decay * weights[c]
    if len(gradient):
        stored = gradient[at:]
        for c in range(size):
            stored[c] = direction[c]
    if len(momentum):
        running = momentum[at:]
        for c in range(size):
            running[c] += fresh * (direction[c] - running[c])
        direction = running
    if lr:
        for c in range(size):
            weights[c] -= lr * direction[c]
