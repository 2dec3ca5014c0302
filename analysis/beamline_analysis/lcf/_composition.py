"""The whole field's composition, by groups of phases."""

import numpy as np

from ..data import Floats, Share
from .model import PhaseModel

_ONE_SIDED = 1.645  # standard deviations that a share is below with 95% probability


def members_of(model: PhaseModel, leader: int) -> list[int]:
    """Return the phases of a group, the likeliest first."""
    group = model.group
    likelihood = np.where(model.present, 1, model.findings.doubt) if model.findings and model.is_learned else 0 * group
    return sorted(np.flatnonzero(group == leader).tolist(), key=lambda n: (n != leader, -likelihood[n]))


def labels_of(model: PhaseModel) -> tuple[str, ...]:
    """Return the name of each phase's group: the user's, or its members'."""
    names, group = model.names, model.group.tolist()
    given = {member: label for label, members in model.library.groups.items() for member in members}
    labels = {
        leader: given.get(names[leader]) or " or ".join(names[member] for member in members_of(model, leader))
        for leader in set(group)
    }
    return tuple(labels[leader] for leader in group)


def composition_of(model: PhaseModel, weights: Floats, has_signal: bool) -> tuple[dict[str, Share], Floats]:
    """Return each group's share by its label, and each phase's error as a share of a pixel.

    A fit that learns has them from its pools, where noise is averaged away before a weight is held above zero. The
    others add up their (present phase, y, x) `weights`, and have no error to give. If neither a pool nor a pixel
    `has_signal`, those weights are noise, and there is no composition.
    """
    labels, group = labels_of(model), model.group
    if model.findings and model.is_learned:
        share, error = model.findings.share, model.findings.share_error
        # How a group's weight divides among its members is unknown.
        in_pixel = np.where(group == np.arange(len(group)), error, share[group] / 2)
    elif not (model.findings or has_signal):
        return {}, np.zeros(len(group))
    else:
        amounts = np.bincount(group[model.present], np.nansum(weights, axis=(1, 2)), len(group))
        share, error, in_pixel = amounts / (amounts.sum() or 1), np.full(len(group), np.nan), np.zeros(len(group))
    leaders = sorted(set(group[model.present].tolist()), key=lambda leader: -share[leader])
    return {labels[leader]: Share(float(share[leader]), float(error[leader])) for leader in leaders}, in_pixel


def upper_limits_of(model: PhaseModel) -> dict[str, float]:
    """Return the share that each absent reference, or group of them, is below."""
    if not (model.findings and model.is_learned):
        return {}
    absent, labels = set(model.group.tolist()) - set(model.group[model.present].tolist()), labels_of(model)
    return {labels[leader]: float(_ONE_SIDED * model.findings.share_error[leader]) for leader in sorted(absent)}
