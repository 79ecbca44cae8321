"""BatchNorm, 2 x 2 max pooling and ReLU, forwards and backwards, on images stored (batch, height, width, channels).

The number of channels is a multiple of LANES. A `winner` is the corner of its window, 0 to 3 in reading order, or
_NONE where ReLU lets nothing through.
"""

import numpy as np

from monna.backends.cpu.compiling import kernel, part
from monna.backends.cpu.lanes import LANES, aligned_empty, aligned_zeros, if_less, load, splat, store

# Their errors stay in the first cache while each output is visited.
_CACHED_PLACES = 64
_NONE = 4


@kernel
def centre(images: np.ndarray) -> np.ndarray:
    """Subtract each channel's mean in place. Returns the means and the variances."""
    channels = images.shape[3]
    moments, per_image = np.zeros((2, channels), images.dtype), images[0].size
    zero, count = splat(np.float32(0)), splat(np.float32(images.size // channels))
    for c in range(0, channels, LANES):
        total = zero
        for start in range(c, images.size, per_image):  # image by image, to keep the rounding small
            part = zero
            for at in range(start, start + per_image, channels):
                part += load(images, at)
            total += part
        mean, total = total / count, zero
        for start in range(c, images.size, per_image):
            part = zero
            for at in range(start, start + per_image, channels):
                offset = load(images, at) - mean
                store(images, at, offset)
                part += offset * offset
            total += part
        store(moments, c, mean)
        store(moments, channels + c, total / count)
    return moments


@kernel
def pool(images: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ReLU of the largest of scale x value + shift in each window, and the winners."""
    batch, height, width, channels = images.shape
    shape = (batch, height // 2, width // 2, channels)
    pooled, winners = aligned_empty(shape, images), aligned_empty(shape, images)
    zero, out = splat(np.float32(0)), 0
    for b in range(batch):
        for y in range(height // 2):
            for x in range(width // 2):
                first = ((b * height + 2 * y) * width + 2 * x) * channels
                for c in range(0, channels, LANES):
                    factor = load(scale, c)
                    best, winner = load(images, first + c) * factor, zero
                    for corner in range(1, 4):
                        value = load(images, first + (corner // 2 * width + corner % 2) * channels + c) * factor
                        winner = if_less(best, value, splat(np.float32(corner)), winner)
                        best = if_less(best, value, value, best)
                    best += load(shift, c)
                    store(pooled, out, if_less(best, zero, zero, best))
                    store(winners, out, if_less(zero, best, winner, splat(np.float32(_NONE))))
                    out += LANES
    return pooled, winners


@kernel
def spread(errors: np.ndarray, winners: np.ndarray, shape: tuple[int, int, int, int]) -> np.ndarray:
    """Images of `shape` that hold each error at its window's winner, and zero elsewhere."""
    batch, height, width, channels = shape
    images = aligned_zeros(shape, errors) if height % 2 or width % 2 else aligned_empty(shape, errors)
    zero, source = splat(np.float32(0)), 0
    for b in range(batch):
        for y in range(height // 2):
            for x in range(width // 2):
                first = ((b * height + 2 * y) * width + 2 * x) * channels
                for c in range(0, channels, LANES):
                    error, winner = load(errors, source), load(winners, source)
                    for corner in range(4):
                        this = splat(np.float32(corner))
                        kept = if_less(winner, this, zero, if_less(this, winner, zero, error))
                        store(images, first + (corner // 2 * width + corner % 2) * channels + c, kept)
                    source += LANES
    return images


@kernel
def normalise_errors(errors: np.ndarray, centred: np.ndarray, scale: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Take `errors` back through BatchNorm in place. Returns each channel's Σ error and Σ error x centred."""
    channels = errors.shape[3]
    sums = np.zeros((2, channels), errors.dtype)
    zero, count = splat(np.float32(0)), splat(np.float32(errors.size // channels))
    for c in range(0, channels, LANES):
        total = along = zero
        for at in range(c, errors.size, channels):
            total += load(errors, at)
            along += load(errors, at) * load(centred, at)
        store(sums, c, total)
        store(sums, channels + c, along)
        mean, slope, factor = total / count, along * load(precision, c) / count, load(scale, c)
        for at in range(c, errors.size, channels):
            store(errors, at, (load(errors, at) - mean - slope * load(centred, at)) * factor)
    return sums


@kernel
def sparse_backward(
    errors: np.ndarray, winners: np.ndarray, padded: np.ndarray, weights: np.ndarray, below: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of a convolution's `weights` and biases, from its pooled errors. The inputs' go to `below`.

    Pooling and ReLU let an error through to only about one output in eight, so this visits just those.
    `weights` is (outputs, kernel rows, run), where a run is a kernel row's taps padded with zeros to whole lanes.
    A run may so reach past a window, and `padded` and `below` are followed by LANES spare numbers.
    """
    (batch, height, width, channels), (outputs, size, run) = padded.shape, weights.shape
    (_, rows, columns, stride), vectors = winners.shape, size * run // LANES
    places = batch * rows * columns
    # Where each vector of a kernel lies in the weights and in a window, and where each window starts.
    in_weights, in_window, windows = (
        np.empty(vectors, np.int64),
        np.empty(vectors, np.int64),
        np.empty(places, np.int64),
    )
    for vector in range(vectors):
        row, tap = divmod(vector * LANES, run)
        in_weights[vector], in_window[vector] = vector * LANES, row * width * channels + tap
    for b in range(batch):
        for y in range(rows):
            for x in range(columns):
                windows[(b * rows + y) * columns + x] = ((b * height + 2 * y) * width + 2 * x) * channels
    corners = np.array([0, channels, width * channels, (width + 1) * channels, 0])

    # Errors that get through are listed without a branch, which would be unpredictable. An unsigned index
    # needs no check for a negative one.
    longest = max(_CACHED_PLACES, outputs) + 1
    error, winner = errors.reshape(places, outputs), winners.reshape(places, stride)
    starts, factors = np.empty((_NONE + 1, longest), np.int64), np.empty((_NONE + 1, longest), errors.dtype)
    gradient, biases = aligned_zeros(weights.shape, weights), np.zeros(outputs, errors.dtype)
    for begin in range(0, places, _CACHED_PLACES):
        for output in range(outputs):
            count = np.uint64(0)
            for place in range(np.uint64(begin), np.uint64(min(places, begin + _CACHED_PLACES))):
                corner = np.uint64(np.int32(winner[place, output]))
                starts[0, count], factors[0, count] = windows[place] + corners[corner], error[place, output]
                count += np.uint64(corner != _NONE)
            first = output * size * run
            biases[output] += add_weighted(
                padded, starts[0], factors[0], np.int64(count), in_window, gradient, first, in_weights
            )
    if below is not None:
        counts = np.empty(_NONE + 1, np.uint64)
        for place in range(places):
            counts[:] = 0
            for output in range(outputs):
                corner = np.uint64(np.int32(winner[place, output]))
                starts[corner, counts[corner]], factors[corner, counts[corner]] = (
                    output * size * run,
                    error[place, output],
                )
                counts[corner] += np.uint64(1)
            for each in range(_NONE):
                first = windows[place] + corners[each]
                add_weighted(
                    weights, starts[each], factors[each], np.int64(counts[each]), in_weights, below, first, in_window
                )
    return gradient, biases


@part
def add_weighted(
    source: np.ndarray,
    starts: np.ndarray,
    factors: np.ndarray,
    count: int,
    reads: np.ndarray,
    target: np.ndarray,
    first: int,
    writes: np.ndarray,
) -> np.float32:
    """To the vector at first + writes[j], add the sum over i < count of factors[i] x that at starts[i] + reads[j].

    Returns the sum of the factors.
    """
    last, weight = len(reads) - 1, np.float32(0)
    for j in range(0, len(reads), 5):
        # A short last tile repeats its final vector.
        r0, r1, r2 = reads[j], reads[min(j + 1, last)], reads[min(j + 2, last)]
        r3, r4 = reads[min(j + 3, last)], reads[min(j + 4, last)]
        s0 = s1 = s2 = s3 = s4 = splat(np.float32(0))
        weight = np.float32(0)
        for i in range(count):
            weight += factors[i]
            factor, start = splat(factors[i]), starts[i]
            s0 += factor * load(source, start + r0)
            s1 += factor * load(source, start + r1)
            s2 += factor * load(source, start + r2)
            s3 += factor * load(source, start + r3)
            s4 += factor * load(source, start + r4)
        for vector, total in enumerate((s0, s1, s2, s3, s4), j):
            if vector <= last:
                store(target, first + writes[vector], load(target, first + writes[vector]) + total)
    return weight
