"""The documented Python examples run, and the docs cover the public names."""

import inspect
import re
from annotationlib import Format

import jax
import pytest

import ddcm_jax
from tests.compiling import optimiser
from tests.regions import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run_and_print(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with optimiser(on=page != "python.md"):
        exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {})
    jax.clear_caches()
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", ddcm_jax.__all__)
def test_every_public_name_is_in_the_reference_with_its_arguments(name):
    assert f"::: ddcm_jax.{name}\n" in (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    public = getattr(ddcm_jax, name)
    text = inspect.getdoc(public)
    assert re.match(r"[A-Z][^\n]+\.(\n|$)", text), "The first line must be a sentence."
    if inspect.isfunction(inspect.unwrap(public)):
        arguments = inspect.signature(public, annotation_format=Format.STRING).parameters
        described = re.findall(r"^    \**(\w+):", text.partition("Args:")[2], re.M)
        assert set(arguments) <= set(described)
        assert (
            re.search("^(Returns|Yields):", text, re.M) or public.__annotations__["return"] is None
        )
