"""Write docs/api/ from the docstrings, without importing anything. With --check, fail if it is stale."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent

import griffe

ROOT = Path(__file__).parents[1]
PACKAGES = ("beamline_analysis", "beamline_plans", "beamline_sim", "beamline_plugin")
_LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises")
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    """Yield a module, and those below it whose path has no leading underscore."""
    yield module
    for name, member in sorted(module.members.items()):
        if not member.is_alias and member.is_module and not name.startswith("_"):
            yield from public_modules(member)


def public_members(owner: griffe.Object) -> Iterator[tuple[str, griffe.Object]]:
    """Yield what a module or class defines, and what a package exports through `__all__` or its stub."""
    has_stub = owner.is_module and owner.filepath.with_suffix(".pyi").exists()
    for name, member in owner.members.items():
        exported = name in (getattr(owner, "exports", None) or ()) or (has_stub and not member.runtime)
        if not name.startswith("_") and (exported or not member.is_alias):
            target = member.final_target if member.is_alias else member
            if not target.is_module:
                yield name, target


def signature(name: str, item: griffe.Object) -> str:
    """Return how to call a function or a class."""
    parts = []
    for parameter in item.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part[0] == "*" for part in parts):
            parts.append("*")
        if parameter.name not in ("self", "cls"):
            star = _STARS.get(parameter.kind, "")
            annotation = f": {parameter.annotation}" if parameter.annotation else ""
            default = f" = {parameter.default}" if parameter.default and not star else ""
            parts.append(f"{star}{parameter.name}{annotation}{default}")
    if item.is_class and any(str(base) == "NamedTuple" for base in item.bases):
        own = (field for field in item.attributes.values() if "property" not in field.labels)
        parts = [f"{f.name}: {f.annotation}" + (f" = {f.value}" if f.value else "") for f in own]
    returns = f" -> {item.returns}" if item.is_function and item.returns else ""
    if len(line := f"{name}({', '.join(parts)}){returns}") <= 100:
        return line
    return f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){returns}"


def prose(item: griffe.Object) -> Iterator[str]:
    """Yield the paragraphs of a NumPy docstring as Markdown."""
    text, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", item.docstring.value if item.docstring else "", flags=re.M)
    yield text.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title in _LISTS:
            entries = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n+ .*)*)", body, re.M)
            yield "\n".join(_entry(*entry) for entry in entries)
        elif body.startswith((">>>", "::")):
            yield f"```text\n{dedent(body.removeprefix('::')).strip()}\n```"
        else:
            yield body.strip()


def _entry(name: str, kind: str, meaning: str) -> str:
    return f"- `{name}`" + (f" (*{kind}*)" if kind else "") + (f": {' '.join(meaning.split())}" if meaning else "")


def describe(name: str, item: griffe.Object, level: int = 3) -> Iterator[str]:
    """Yield the paragraphs about a function, or a class with its methods and properties."""
    yield f"{'#' * level} `{name}`"
    if item.is_function or (item.is_class and not signature(name, item).endswith("()")):
        yield f"```text\n{signature(name.rpartition('.')[2], item)}\n```"
    yield from prose(item)
    for inner, member in public_members(item) if item.is_class else ():
        if member.docstring:
            yield from describe(f"{name}.{inner}", member, level + 1)


def page(package: griffe.Module) -> Iterator[str]:
    """Yield the paragraphs about a package. An object with several paths is described under the first."""
    yield f"# API reference: {package.name}"
    yield "`make docs` writes this page from the docstrings."
    modules, homes = list(public_modules(package)), {}
    yield "\n".join(f"- [`{module.path}`](#{module.path.replace('.', '')})" for module in modules)
    for module in modules:
        yield f"## `{module.path}`"
        yield from prose(module)
        members = list(public_members(module))
        if values := [f"`{name}`" for name, item in members if item.is_attribute]:
            yield f"Values and types: {', '.join(values)}."
        if seen := [f"`{homes[item.path]}`" for _, item in members if item.path in homes]:
            yield f"Also here, and described above: {', '.join(seen)}."
        for name, item in members:
            if not item.is_attribute and item.path not in homes:
                homes[item.path] = f"{module.path}.{name}"
                yield from describe(name, item)


def main() -> None:
    """Write or check each package's page."""
    loader = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "analysis", ROOT / "plans", ROOT / "sim"])
    for package in [loader.load(name, try_relative_path=False) for name in PACKAGES]:
        path, text = ROOT / f"docs/api/{package.name}.md", "\n\n".join(filter(None, page(package))) + "\n"
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is stale; run `make docs`")


if __name__ == "__main__":
    main()
