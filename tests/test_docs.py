"""The documented Python examples run, and the docs cover the public names."""

import inspect
import re
from annotationlib import Format

import pytest

import ddcm_jax
from ddcm_jax.day.clock import Clock
from tests.compiling import optimiser, slow
from tests.regions import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}
LONG = ("functions.md", "python.md", "tutorial.md")  # which compile for minutes


@pytest.mark.parametrize("page", [slow(page) if page in LONG else page for page in EXAMPLES])
@pytest.mark.parametrize("as_written", [False, slow(True)])
def test_examples_run_and_print(page, as_written, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if not as_written:  # the grid compiles in a third of the time
        grid = Clock(15 if page == "python.md" else 60, 180, 105)
        monkeypatch.setattr("ddcm_jax.io.settings.DaySettings.clock", lambda *_: grid)
        monkeypatch.setattr("ddcm_jax.api.estimation.estimate.ERROR_DAYS", 0)
        monkeypatch.setattr("ddcm_jax.api.estimation.estimate.MAX_PARTIAL_SHARE", 1)
        monkeypatch.setattr("ddcm_jax.api.estimation.validation.DRAWN_DAYS", 0)
        monkeypatch.setattr("ddcm_jax.io.diaries.MAX_ABSENT_SHARE", 1)  # some become infeasible
    with optimiser(on=as_written):
        exec(compile("\n".join(EXAMPLES[page]), page, "exec"), names := {})
    if page == "functions.md":
        assert names["toll"] == pytest.approx(2, abs=0.05)
        assert names["losses"][-1] < names["losses"][0]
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
