"""Tables and figures."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

# Pictures of the measured maps' pixels go here, outside version control.
PRIVATE = Path(__file__).parents[2] / "build" / "validation"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def new_figure(width: float = 7.5, height: float = 3.4) -> Figure:
    """Return an empty figure, sized in inches."""
    return Figure((width, height), dpi=100, layout="constrained")


def grouped_bars(axes: Axes, groups: Sequence[str], series: Mapping[str, ArrayLike], label: str) -> None:
    """Draw the mean and standard deviation of each (repeat, group) array in `series`."""
    width = 0.8 / len(series)
    for index, (name, values) in enumerate(series.items()):
        at = np.arange(len(groups)) - 0.4 + width * (index + 0.5)
        axes.bar(at, np.mean(values, axis=0), width, yerr=np.std(values, axis=0), label=name)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_ylabel(label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def spread(values: ArrayLike, digits: int = 3) -> str:
    """Return a mean and its standard deviation."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values):.{digits}f}"
