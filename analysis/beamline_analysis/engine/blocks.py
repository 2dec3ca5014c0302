"""Make maps a few rows at a time. Live scans, files and Dask workers all run the same jobs on the same blocks."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from ..data import Array, Floats
from ..prepare.planes import Plane
from ..solver.compiled import map_threads
from ..solver.normal_equations import NormalEquations

_HALO = 1  # rows: how far a job may look beyond a block's own
_BLOCK_PIXELS = 32_768  # whose sums fit a core's cache
_BLOCK_READINGS = 8_000_000  # for frames on disk, where each read has a fixed cost


@dataclass(eq=False)
class Block:
    """Some rows of a stack, with a halo of their neighbours.

    Attributes
    ----------
    rows : slice
        The rows of the stack, halo included.
    inner : slice
        The rows of the block that are its own.
    width : int
    planes : sequence of Plane
    cropped : bool
        Whether the planes hold only `rows`.
    sums : NormalEquations
        Of the phase fit. A live analysis keeps them from frame to frame.
    """

    rows: slice
    inner: slice
    width: int
    planes: Sequence[Plane] = ()
    cropped: bool = False
    sums: NormalEquations = field(default_factory=NormalEquations)
    _values: dict[Plane, Floats] = field(default_factory=dict)

    def read(self, plane: Plane) -> Floats:
        """Return the block's (pixel,) values in one plane, without the instrument's effects."""
        if plane not in self._values:
            image = np.asarray(plane.image if self.cropped else plane.image[self.rows])
            self._values[plane] = (plane.correct(image, self.rows) if plane.correct else image).ravel()
        return self._values[plane]

    def own(self, flat: Array) -> Array:
        """Cut the halo from (..., pixel) values, and return them as (..., y, x)."""
        return flat.reshape(*flat.shape[:-1], -1, self.width)[..., self.inner, :]

    def alone(self) -> "Block":
        """Return a block that refers to nothing outside its rows, to send to another process."""
        planes = [replace(plane, image=plane.image[self.rows]) for plane in self.planes]
        return Block(self.rows, self.inner, self.width, planes, cropped=True)

    def run(self, jobs: Mapping[int, "BlockJob"]) -> "JobMaps":
        """Run each job on this block."""
        try:
            return {name: job(self) for name, job in jobs.items()}
        finally:
            self._values = {}


@dataclass
class BlockMaps:
    """What a job makes: `maps`, each (..., y, x), which are put together, and `totals`, which are summed."""

    maps: dict[str, Array]
    totals: dict[str, Array] = field(default_factory=dict)


BlockJob = Callable[[Block], BlockMaps]
JobMaps = dict[int, BlockMaps]


class Runner(Protocol):
    """Where blocks are run."""

    def __call__(
        self, blocks: Iterable[Block], jobs: Mapping[int, BlockJob], take: Callable[[int, JobMaps], None]
    ) -> None:
        """Run the jobs on every block, and call `take` with each block's number and results, from any thread."""


def run_on_threads(blocks: Iterable[Block], jobs: Mapping[int, BlockJob], take: Callable[[int, JobMaps], None]) -> None:
    """Run blocks on this machine's cores."""
    map_threads(lambda item: take(item[0], item[1].run(jobs)), enumerate(blocks))


class Blocks:
    """A stack cut into blocks. With `keep_sums`, a block's fit goes on from where the last one left it."""

    def __init__(self, runner: Runner = run_on_threads, keep_sums: bool = False) -> None:
        self._runner, self._keep_sums = runner, keep_sums
        self._kept: list[Block] = []

    def run(self, planes: Sequence[Plane], jobs: Mapping[int, BlockJob]) -> JobMaps:
        """Run the jobs over the whole image."""
        blocks, self._kept = self._kept or _cut(planes), []  # a failure leaves no half-updated sums behind
        for block in blocks:
            block.planes = planes
        results = {name: BlockMaps({}) for name in jobs}
        totals: dict[int, JobMaps] = {}
        lock = threading.Lock()

        def take(number: int, parts: JobMaps) -> None:
            block = blocks[number]
            if not self._keep_sums:
                block.sums = NormalEquations()
            rows = slice(block.rows.start + block.inner.start, block.rows.start + block.inner.stop)
            for job, part in parts.items():
                for name, image in part.maps.items():
                    with lock:
                        if name not in results[job].maps:
                            results[job].maps[name] = np.empty((*image.shape[:-2], *planes[0].image.shape), image.dtype)
                    results[job].maps[name][..., rows, :] = image
            totals[number] = {job: BlockMaps({}, part.totals) for job, part in parts.items()}

        self._runner(blocks, jobs, take)
        for job, result in results.items():  # in the blocks' order, so that rounding is the same every time
            parts = [totals[number][job].totals for number in range(len(blocks))]
            result.totals = {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
        self._kept = blocks if self._keep_sums else []
        return results


def _cut(planes: Sequence[Plane]) -> list[Block]:
    height, width = planes[0].image.shape
    on_disk = not isinstance(planes[0].image, np.ndarray)
    pixels = max(_BLOCK_PIXELS, _BLOCK_READINGS // max(len(planes), 32)) if on_disk else _BLOCK_PIXELS
    step = max(min(pixels // width, -(-height // 2)), 8)
    blocks = []
    for start in range(0, height, step):
        top, stop = max(start - _HALO, 0), min(start + step, height)
        blocks.append(Block(slice(top, min(stop + _HALO, height)), slice(start - top, stop - top), width))
    return blocks
