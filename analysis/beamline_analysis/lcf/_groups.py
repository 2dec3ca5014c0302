"""Decide which phases the data cannot tell apart."""

from typing import NamedTuple

import numpy as np

from ..data import Floats, Ints, Mask

# The shares of material that phases must be expected to trade to be one group:
_RIVAL = 0.03  # of a present phase's, to an absent reference
_MISPLACED = 0.1  # the most that may go to references left without the name, or between two present phases
_SETTLES = 0.65  # of all that one of the two trades
_IN_DOUBT = 0.25  # of either one's, counting only what other sets of references would take from it
_OWN_POOL = 2 / 3  # of a pool's material, which makes it that phase's own


class Doubts(NamedTuple):
    """How the material might be divided otherwise than in the likeliest fit."""

    amounts: Floats  # (phase,): the material in that fit
    traded: Floats  # (phase, phase): what each is expected to hand to each other
    swapped: Floats  # the part of that which is due to other sets of references
    drawn: Floats  # (draw, phase, pool): shares from the posterior
    chance: Floats  # (draw,)


def flow(found: Floats, others: Floats, chance: Floats) -> Floats:
    """Return what each phase is expected to hand to each other, from its (phase, pool) material to that of `others`."""
    change = others * (found.sum(axis=0) / (others.sum(axis=1, keepdims=True) + 1e-300)) - found
    lost, won = chance[:, None, None] * (-change).clip(0), change.clip(0)
    return np.tensordot(lost, won / (won.sum(axis=1, keepdims=True) + 1e-300), ([0, 2], [0, 2]))


def _name_rivals(lost: Floats, can_join: Mask, is_free: Mask, group: Ints) -> Ints:
    """Put each absent reference in the group of the present one that it could well be.

    `lost` is the share of each phase's material that is expected to go to each other. `is_free` marks the absent
    references that the user has put in no group.
    """
    group, offered = group.copy(), lost * np.outer(can_join, is_free)
    for source in np.flatnonzero(can_join):
        own = np.where(offered.argmax(axis=0) == source, offered[source], 0)
        order = np.argsort(-own, kind="stable")
        left_out = np.cumsum(own[order][::-1])[::-1]
        group[order[(left_out > _MISPLACED) & (own[order] > _RIVAL)]] = source
    return group


def group_phases(doubts: Doubts, present: Mask, given: Ints, is_series: bool) -> Ints:
    """Return the leader of each phase. `given` are the user's groups of references."""
    amounts, traded, swapped, drawn, chance = doubts
    group = np.concatenate([given, np.arange(len(given), len(amounts))])
    is_given = np.bincount(group, minlength=len(group))[group] > 1
    can_join, lost = present & ~is_given, traded / (amounts[:, None] + 1e-300) * present[:, None]
    group = _name_rivals(lost, can_join, ~present & ~is_given, group)
    # Here an absent reference counts as the present one that it would most replace, even if it does not share its name.
    side = np.where(present, np.arange(len(group)), lost.argmax(axis=0))
    # The end members of a series trade freely, but their proportion is the very thing that was asked for.
    while not is_series:
        into = (group[side, None] == np.arange(len(group))).astype(float)
        confusion = _confusion(amounts @ into + 1e-300, into.T @ traded @ into, into.T @ swapped @ into)
        confusion = np.triu(confusion * np.outer(*2 * [can_join @ into > 0]), 1)
        # Two that each have a pool of their own are told apart there, however much they trade elsewhere.
        distinct = np.tensordot(chance, into.T @ drawn > _OWN_POOL, 1).max(axis=1) > 1 - _MISPLACED
        confusion[np.outer(distinct, distinct)] = 0
        first, second = np.unravel_index(confusion.argmax(), confusion.shape)
        if confusion[first, second] < 1:
            break
        group[group == second] = first
    # The leader is the member that holds the most.
    leaders = {number: np.argmax(np.where(group == number, amounts + present, -1)) for number in set(group.tolist())}
    return np.array([leaders[number] for number in group.tolist()])


def _confusion(held: Floats, trade: Floats, swap: Floats) -> Floats:
    """Return how far each pair of groups is from being told apart. Above one, they are one phase."""
    confusion = np.maximum(
        (trade + trade.T) / (_MISPLACED * np.add.outer(held, held)), swap / (_IN_DOUBT * held[:, None])
    )
    # A phase that looks like a mixture of several others is in doubt, but joining it to one of them settles nothing.
    mutual = trade + trade.T - 2 * np.diag(trade.diagonal())
    settles = mutual > _SETTLES * np.minimum.outer(*2 * [mutual.sum(axis=1)])
    # Unless it is smaller than its own doubt.
    settles |= (mutual == mutual.max(axis=1, keepdims=True)) & (mutual.sum(axis=1) > _SETTLES * held)[:, None]
    return np.where(settles | settles.T, np.maximum(confusion, confusion.T), 0)
