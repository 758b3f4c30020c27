"""Imports point down the table in docs/forking.md."""

import ast
import graphlib
import re

from helpers import ROOT

PACKAGE = ROOT / "drn_jax"


def _imports():
    """By module, those of the package that it imports anywhere in its text."""
    modules = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
    found = {}
    for module, path in modules.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        names = {
            name
            for node in nodes
            for one in node.names
            for name in (node.module, f"{node.module}.{one.name}")
        }
        found[module] = names & modules.keys()
    return found


def test_no_import_is_circular_or_points_up():
    imports = _imports()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 80
    folders = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/forking.md").read_text(), re.MULTILINE)
    rank = {folder: i for i, folder in enumerate(folders)}
    assert rank.keys() == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    pairs = [(a.split(".")[1], b.split(".")[1], a, b) for a, used in imports.items() for b in used]
    assert not [(a, b) for one, other, a, b in pairs if rank.get(other, len(rank)) < rank.get(one, -1)]
