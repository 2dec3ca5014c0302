"""Rebuild the figures of docs/validation.md, and print their tables: `python -m benchmarks.validation [NAME ...]`."""

import argparse
import importlib
import pkgutil
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from PIL import Image

from benchmarks.measurements import fetch


def main() -> None:
    """Run the named checks, or all of them."""
    folder = Path(__file__).parent
    known = [module.name for module in pkgutil.iter_modules([str(folder)]) if not module.name.startswith("_")]
    parser = argparse.ArgumentParser("python -m benchmarks.validation", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--out", type=Path, default=folder.parents[1] / "docs" / "images")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"no check is named {unknown[0]!r}; choose from {', '.join(known)}")
    fetch()
    matplotlib.use("agg")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or known:
        module = importlib.import_module(f"benchmarks.validation.{name}")
        with TemporaryDirectory() as drawn:
            print(f"\n### {str(module.__doc__).splitlines()[0].rstrip('.')}\n\n{module.run(Path(drawn))}", flush=True)
            for path in Path(drawn).glob("*.png"):  # a palette keeps the repository small
                with Image.open(path) as image:
                    image.convert("RGB").quantize().save(arguments.out / path.name, optimize=True)


if __name__ == "__main__":
    main()
