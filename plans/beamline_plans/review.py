"""How an analysis that follows a run tells the plan which frames to take again.

The plan needs no argument for it: a callback that sees the start document offers itself, by the stack's id.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from weakref import WeakSet

from beamline_analysis.data import FrameKey

Reviewer = Callable[[], Future[Sequence[FrameKey]]]

_reviews: "WeakSet[Review]" = WeakSet()


class Review:
    """Whom the plan of one stack may ask. It lasts as long as that plan.

    Attributes
    ----------
    reviewer : callable, optional
        Returns a future of the keys of the bad frames, given every frame emitted so far.
    """

    def __init__(self, stack_id: str) -> None:
        self.stack_id = stack_id
        self.reviewer: Reviewer | None = None
        _reviews.add(self)


def offer_review(stack_id: str, reviewer: Reviewer) -> None:
    """Offer to name the bad frames of a stack. Nothing comes of it unless its plan runs in this process."""
    for review in list(_reviews):
        if review.stack_id == stack_id:
            review.reviewer = reviewer
