"""Runs the Python in the manual, a page at a time, and the examples in docstrings."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

import keras_gd

ROOT = Path(__file__).parents[2]
PACKAGE = Path(keras_gd.__file__).parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
SOURCES = {*PACKAGE.rglob("*.py"), *(PACKAGE / "callbacks").rglob("*.py")}
MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in SOURCES
    if ">>>" in path.read_text("utf-8")
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(BLOCK.findall(page.read_text("utf-8"))):
        script = tmp_path / f"block_{number}.py"  # AutoGraph reads a function's source file.
        script.write_text(block, "utf-8")
        exec(compile(block, script, "exec"), namespace)


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(name.removesuffix(".__init__")))
    assert attempted > 0
    assert failed == 0


def test_every_public_name_has_an_example_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    public = {"MultiWorkerStrategy": keras_gd.distribute.MultiWorkerStrategy}
    for part in "", ".callbacks", ".stop", ".solver", ".calculus", ".plots":
        module = importlib.import_module("keras_gd" + part)
        public |= {name: getattr(module, name) for name in module.__all__}
    for name, value in public.items():
        if callable(value):
            assert ">>>" in value.__doc__, name
            assert re.search(rf"[`.]{name}`", reference), name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)\s]+)", BLOCK.sub("", page.read_text("utf-8"))):
            path, _, anchor = link.partition("#")
            target = page.parent / (path or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"
