"""The documented Python examples run, and the docs cover the public names."""

import re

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


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in ddcm_jax.__all__ if not re.search(rf"\b{name}\b", text)] == []
