"""Rules as users write them, none of which tells the search anything about itself."""

import numpy as np
import torch

import monna


def nearest(vectors, f, pivot):
    return vectors[(vectors - pivot).norm(dim=1).argsort()[: len(vectors) - f]].mean(0)


def krum_by_cdist(vectors, f):
    scores = torch.cdist(vectors, vectors).square().sort(1).values[:, 1 : len(vectors) - f - 1].sum(1)
    return vectors[scores.argsort()[: len(vectors) - f]].mean(0)


def shortest(vectors, f):
    return vectors[vectors.norm(dim=1).argsort()[: len(vectors) - f]].mean(0)


def fixed_radius(vectors, pivot):
    is_near = ((vectors - pivot).norm(dim=1) < 0.5).float()
    return pivot + is_near @ (vectors - pivot) / len(vectors)


def radius_per_coordinate(vectors, pivot):
    """Its threshold depends on how many coordinates there are."""
    is_near = ((vectors - pivot).square().mean(1) < 1e-4).float()
    return pivot + is_near @ (vectors - pivot) / len(vectors)


def trimming(vectors, f):
    return vectors.sort(0).values[f : len(vectors) - f].mean(0)


def around_median(vectors, f):
    """Coordinate-wise, and harmed most by a middling z."""
    kept = (vectors - vectors.median(0).values).abs().argsort(0)[: len(vectors) - f]
    return vectors.gather(0, kept).mean(0)


def nearest_then_median(vectors, f, pivot):
    return vectors[(vectors - pivot).norm(dim=1).argsort()[: len(vectors) - f]].median(0).values


def near_median(vectors, f):
    return vectors[(vectors - vectors.median(0).values).norm(dim=1).argsort()[: len(vectors) - f]].mean(0)


def by_manhattan(vectors, f, pivot):
    return vectors[(vectors - pivot).abs().sum(1).argsort()[: len(vectors) - f]].mean(0)


def by_last_coordinates(vectors, f, pivot):
    return vectors[(vectors - pivot)[:, -100:].norm(dim=1).argsort()[: len(vectors) - f]].mean(0)


def in_numpy(vectors, f, pivot):
    rows = vectors.numpy()
    return rows[np.linalg.norm(rows - pivot.numpy(), axis=1).argsort()[: len(rows) - f]].mean(0)


def falling_back(vectors, f, pivot):
    """Under `vmap`, it would quietly be another rule."""
    try:
        return torch.from_numpy(in_numpy(vectors, f, pivot))
    except Exception:
        return vectors.median(0).values


def _clamping_extremes(vectors, f, pivot, otherwise):
    """Its weakness takes more coordinates than a stand-in has, and lies far beyond the peak of `otherwise`."""
    is_extreme = ((vectors - pivot).abs() > 1).sum(1).max() > 2000
    return torch.where(is_extreme, pivot + (vectors - pivot).clamp(-1, 1).mean(0), otherwise(vectors, f, pivot))


def nearest_or_clamping(vectors, f, pivot):
    return _clamping_extremes(vectors, f, pivot, nearest)


def manhattan_or_clamping(vectors, f, pivot):
    return _clamping_extremes(vectors, f, pivot, by_manhattan)


def by_halves(vectors, f, pivot):
    return torch.cat([nearest(vectors[:, part], f, pivot[part]) for part in (slice(5120), slice(5120, None))])


def drawing(vectors, f, pivot):
    return nearest(vectors[np.random.permutation(len(vectors))[1:]], f, pivot)


def batched(inbox):
    return inbox.mean_of_lowest(inbox.norms(), inbox.k - inbox.f)


class SignCounting(monna.Rule):
    def apply(self, state, inbox):
        signs = inbox.updates.sign()
        disagreements = (signs != signs.sum(0).sign()).sum(1)
        return inbox.average(monna.ops.lowest(disagreements, inbox.k - inbox.f)), state


class LayerWise(monna.Rule):
    def apply(self, state, inbox):
        parts = inbox.updates.split(inbox.layers.sizes, 1)
        return torch.cat([part[part.norm(dim=1).argsort()[: inbox.k - inbox.f]].mean(0) for part in parts]), state


class NearLast(monna.Rule):
    """It remembers a vector, and a number for each sender."""

    def init(self, context):
        return {"last": torch.zeros(context.d), "suspicion": torch.zeros(context.n)}

    def apply(self, state, inbox):
        suspicion, senders = state["suspicion"], inbox.senders
        suspicion[senders] = suspicion[senders] / 4 + (inbox.updates - state["last"]).norm(dim=1)
        update = inbox.average(monna.ops.lowest(suspicion[senders], inbox.k - inbox.f))
        return update, {"last": update, "suspicion": suspicion}


class LowestLoss(monna.Rule):
    def apply(self, state, inbox):
        return inbox.average(monna.ops.lowest(inbox.trusted.loss(inbox.models), inbox.k - inbox.f)), state


class NearTrusted(monna.Rule):
    def apply(self, state, inbox):
        distances = (inbox.updates - inbox.trusted_update).norm(dim=1)
        return inbox.average(monna.ops.lowest(distances, inbox.k - inbox.f)), state


ALL = [
    *(nearest, krum_by_cdist, shortest, fixed_radius, radius_per_coordinate, trimming, around_median),
    *(nearest_then_median, near_median, by_manhattan, by_last_coordinates, in_numpy, drawing, batched),
    *(falling_back, nearest_or_clamping, manhattan_or_clamping, by_halves),
    *(SignCounting, LayerWise, NearLast, LowestLoss, NearTrusted),
]
