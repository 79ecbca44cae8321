"""A whole training step of linear layers with ReLU between them, node after node.

Each node's weights are read from memory once and updated while they are in the cache, and no gradient is written out
unless it is asked for. On a large grid of nodes, memory rather than arithmetic is the limit.
"""

from typing import Any

import numpy as np

from monna.backends.cpu.compiling import kernel, part
from monna.backends.cpu.lanes import (
    LANES,
    REGISTER,
    WIDE,
    aligned_zeros,
    load,
    load_like,
    prefetch,
    splat_like,
    store,
    total,
    width_of,
    zero_lanes,
)
from monna.backends.cpu.products import TILE_ROWS, copy_run, product_into, tile_like, tile_of_product

# Their weights stay in the cache for all examples, and meanwhile the next ones are fetched.
_CACHED_UNITS = 20

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.float32, np.float32, np.float32]
"""A node's model, gradient and momentum, and its `decay`, `fresh` and `lr`, as `train` describes them."""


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
    input_errors: np.ndarray,
    fresh: np.float32,
    lr: np.float32,
) -> np.ndarray:
    """With g the gradient plus `decay` x θ: store g, set m += `fresh` x (g - m), and step θ by -lr x m (or g).

    Empty `gradients`, `momenta` or `input_errors` (like `x`) are left out, a single row of `models` serves all nodes,
    and `widths` are the input's and each layer's. Returns the losses.
    """
    nodes, batch, layers = len(x), x.shape[1], len(widths) - 1
    padded = [(width + LANES - 1) // LANES * LANES for width in widths]
    values = [aligned_zeros((batch, width), x) for width in padded]
    errors = [aligned_zeros((batch, width), x) for width in padded]
    starts, units, examples = [0], np.arange(max(padded)), np.arange(batch)
    for layer in range(layers):
        starts.append(starts[layer] + (widths[layer] + 1) * widths[layer + 1])
    losses, nothing, spare = np.empty(nodes, np.float32), np.empty(0, np.float32), aligned_zeros((10 * LANES,), x)
    for node in range(nodes):
        model, size = models[node % len(models)], sizes[node]
        gradient = gradients[node] if len(gradients) else nothing
        momentum = momenta[node] if len(momenta) else nothing
        step = model, gradient, momentum, decay[node], fresh, lr
        for example in range(size):
            copy_run(x, (node * batch + example) * widths[0], values[0], example * padded[0], widths[0])
        for layer in range(layers):
            biases = starts[layer + 1] - widths[layer + 1]
            weights = model[starts[layer] : biases].reshape(widths[layer + 1], widths[layer])
            for first in range(0, len(weights), _CACHED_UNITS):
                _forward(values[layer][:size], weights[first : first + _CACHED_UNITS], values[layer + 1], first, spare)
            _add_biases(values[layer + 1][:size], model[biases : starts[layer + 1]], layer < layers - 1)
        losses[node] = _cross_entropy(values[layers][:size], y[node], widths[layers], errors[layers])

        for layer in range(layers - 1, -1, -1):
            inputs, outputs, start, error = widths[layer], widths[layer + 1], starts[layer], errors[layer + 1][:size]
            for example in range(size):
                examples[example] = example * padded[layer + 1]
            if layer or len(input_errors):
                weights = model[start : start + outputs * inputs].reshape(outputs, inputs)
                _backward(error, error.ravel(), examples[:size], units[:outputs], weights, errors[layer])
            for example in range(size):
                if layer:
                    _through_relu(errors[layer][example], values[layer][example])
                elif len(input_errors):
                    copy_run(errors[0], example * padded[0], input_errors, (node * batch + example) * inputs, inputs)
            _update_weights(error.ravel(), examples[:size], units[:outputs], values[layer], inputs, start, step, spare)
            _sum_into_first(error)
            _update(error[0, :outputs], start + outputs * inputs, step)
    return losses


@part
def _forward(x: np.ndarray, weights: np.ndarray, out: np.ndarray, first: int, sums: np.ndarray) -> None:
    """Five examples against two units at a time, with room for their `sums`.

    A short last tile repeats its final example or unit.
    """
    last, ahead, whole = len(x) - 1, weights.size, weights.shape[1] // LANES * LANES
    share, zero = 2 * weights.shape[1] // (last // 5 + 1) + 1, zero_lanes(x, REGISTER)
    for i in range(0, len(x), 5):
        x0, x1, x2 = x[i], x[min(i + 1, last)], x[min(i + 2, last)]
        x3, x4 = x[min(i + 3, last)], x[min(i + 4, last)]
        for j0 in range(0, len(weights), 2):
            j1 = min(j0 + 1, len(weights) - 1)
            for c in range(0, share, LANES):
                prefetch(weights, ahead + c)
            ahead += share
            w0, w1 = weights[j0], weights[j1]
            # Ten sums of all lanes would not fit AVX2's registers, so there each half of the lanes has a pass.
            for lane in range(0, LANES, REGISTER):
                a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = zero
                for c in range(lane, whole, LANES):
                    u, v = load_like(w0, c, zero), load_like(w1, c, zero)
                    a0, b0 = a0 + load_like(x0, c, zero) * u, b0 + load_like(x0, c, zero) * v
                    a1, b1 = a1 + load_like(x1, c, zero) * u, b1 + load_like(x1, c, zero) * v
                    a2, b2 = a2 + load_like(x2, c, zero) * u, b2 + load_like(x2, c, zero) * v
                    a3, b3 = a3 + load_like(x3, c, zero) * u, b3 + load_like(x3, c, zero) * v
                    a4, b4 = a4 + load_like(x4, c, zero) * u, b4 + load_like(x4, c, zero) * v
                for cell, lanes in enumerate((a0, b0, a1, b1, a2, b2, a3, b3, a4, b4)):
                    store(sums, cell * LANES + lane, lanes)
            for offset in range(5):
                row, at = out[min(i + offset, last)], 2 * offset * LANES
                row[first + j0], row[first + j1] = total(load(sums, at)), total(load(sums, at + LANES))
    for i in range(len(x) if whole < weights.shape[1] else 0):
        for c in range(whole, weights.shape[1]):
            for j in range(len(weights)):
                out[i, first + j] += x[i, c] * weights[j, c]


@part
def _add_biases(values: np.ndarray, biases: np.ndarray, relu: bool) -> None:
    for i in range(len(values)):
        for j in range(len(biases)):
            value = values[i, j] + biases[j]
            values[i, j] = np.float32(0) if relu and value < 0 else value


@part
def _cross_entropy(logits: np.ndarray, labels: np.ndarray, classes: int, error: np.ndarray) -> float:
    """The mean loss; its derivative goes to `error`."""
    loss = 0.0
    for i in range(len(logits)):
        top, odds = logits[i, 0], 0.0
        for c in range(classes):
            top = max(top, logits[i, c])
        for c in range(classes):
            error[i, c] = np.exp(logits[i, c] - top)
            odds += error[i, c]
        for c in range(classes):
            error[i, c] = (error[i, c] / odds - (c == labels[i])) / len(logits)
        loss += np.log(odds) + top - logits[i, labels[i]]
    return loss / len(logits)


@part
def _backward(
    error: np.ndarray, flat: np.ndarray, examples: np.ndarray, units: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """The errors of a layer's inputs. `examples` are where the rows of `error` start."""
    if weights.shape[1] >= LANES:
        product_into(flat, examples, units, weights, out, 0)
        return
    for i in range(len(error)):
        below = out[i]
        below[:] = 0
        for j in range(len(weights)):
            row, factor = weights[j], error[i, j]
            for c in range(len(row)):
                below[c] += factor * row[c]


@part
def _through_relu(errors: np.ndarray, values: np.ndarray) -> None:
    for c in range(len(errors)):
        errors[c] *= np.float32(values[c] > 0)


@part
def _update_weights(
    flat: np.ndarray,
    examples: np.ndarray,
    units: np.ndarray,
    values: np.ndarray,
    inputs: int,
    start: int,
    step: Step,
    spare: np.ndarray,
) -> None:
    """Each tile of the gradient goes from the registers into the step, so that memory and arithmetic overlap."""
    ahead = TILE_ROWS * inputs
    for first in range(0, len(units), TILE_ROWS):
        rest = inputs - inputs % WIDE if first + TILE_ROWS <= len(units) else 0
        for j in range(0, rest, WIDE):
            wide = tile_like(zero_lanes(flat, WIDE), flat, units, examples, values, first, j)
            at = start + first * inputs + j
            _update_lanes(wide[0], at, step, ahead)
            _update_lanes(wide[1], at + inputs, step, ahead)
            _update_lanes(wide[2], at + 2 * inputs, step, ahead)
            _update_lanes(wide[3], at + 3 * inputs, step, ahead)
            _update_lanes(wide[4], at + 4 * inputs, step, ahead)
            _update_lanes(wide[5], at + 5 * inputs, step, ahead)
        for j in range(rest, inputs, LANES):
            tile = tile_of_product(flat, units, examples, values, first, j)
            for row in range(min(TILE_ROWS, len(units) - first)):
                at = start + (first + row) * inputs + j
                if j + LANES <= inputs:
                    _update_lanes(tile[row], at, step, ahead)
                else:
                    store(spare, 0, tile[row])
                    _update(spare[: inputs - j], at, step)


@part
def _sum_into_first(rows: np.ndarray) -> None:
    for i in range(1, len(rows)):
        for c in range(rows.shape[1]):
            rows[0, c] += rows[i, c]


@part
def _update_lanes(direction: Any, at: int, step: Step, ahead: int) -> None:
    model, gradient, momentum, decay, fresh, lr = step
    for line in range(0, width_of(direction), LANES):
        prefetch(model, at + ahead + line)
    if decay:
        direction += splat_like(decay, direction) * load_like(model, at, direction)
    if len(gradient):
        store(gradient, at, direction)
    if len(momentum):
        for line in range(0, width_of(direction), LANES):
            prefetch(momentum, at + ahead + line)
        running = load_like(momentum, at, direction)
        direction = running + splat_like(fresh, direction) * (direction - running)
        store(momentum, at, direction)
    if lr:
        store(model, at, load_like(model, at, direction) - splat_like(lr, direction) * direction)


@kernel
def step_along(direction: np.ndarray, step: Step) -> None:
    """What `train` does with a gradient, for a model's first coordinates. It overwrites `direction`."""
    _update(direction, 0, step)


@part
def _update(direction: np.ndarray, at: int, step: Step) -> None:
    model, gradient, momentum, decay, fresh, lr = step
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
