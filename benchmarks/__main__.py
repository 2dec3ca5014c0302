"""Print the timing table as Markdown: `python -m benchmarks [AREA ...]`."""

import importlib
import pkgutil
import sys
from pathlib import Path

from .harness import Row
from .measurements import fetch

_MEASURED = ("cli", "edges", "formats", "nnma", "selection", "solver")  # the areas that read the public measurements


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms"


def _line(row: Row) -> str:
    memory = "" if row.peak_mb is None else f"{row.peak_mb:.0f} MB"
    ratio = "" if row.peer_seconds is None else f"{row.peer_seconds / row.seconds:.1f}x"
    peer = f"{row.peer} {_duration(row.peer_seconds)}".strip()
    return f"| {row.work} | {_duration(row.seconds)} | {memory} | {peer} | {ratio} | {row.note} |"


def main() -> None:
    """Run the named areas, or all of them."""
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    for area in sys.argv[1:] or [name.removeprefix("bench_") for name in modules if name.startswith("bench_")]:
        if area in _MEASURED:
            fetch()
        module = importlib.import_module(f"benchmarks.bench_{area}")
        print(f"\n### {str(module.__doc__).splitlines()[0].rstrip('.')}\n")
        print("| Work | Time | Peak memory | Peer | Speed-up | Note |\n|---|---|---|---|---|---|")
        for row in module.run():
            print(_line(row), flush=True)


if __name__ == "__main__":
    main()
