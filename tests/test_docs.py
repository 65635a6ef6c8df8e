"""The manual's examples run, and its links lead somewhere."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import vmse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    assert namespace["vmse"] is vmse


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_names_every_public_call():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in vmse.__all__ + vmse.plot.__all__ if name not in text]


def test_the_demo_reports_quality_time_and_level(capsys):
    runpy.run_module("vmse", run_name="__main__")
    output = capsys.readouterr().out
    assert f"CPU level {vmse.simd_level()}" in output
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) > 95


def public_calls():
    yield from (getattr(vmse.plot, name) for name in vmse.plot.__all__)
    yield vmse.datasets.load_motorcycle
    for thing in (getattr(vmse, name) for name in vmse.__all__):
        yield thing
        if inspect.isclass(thing):
            methods = inspect.getmembers(thing, inspect.isfunction)
            yield from (m for n, m in methods if n[0] != "_" and m.__module__.startswith("vmse"))


@pytest.mark.parametrize("call", list(public_calls()), ids=lambda call: call.__qualname__)
def test_a_public_call_describes_its_parameters_and_has_an_example_that_runs(
    call, tmp_path, monkeypatch
):
    text = inspect.getdoc(call)
    # Users do not construct these.
    is_result = call in (vmse.Bag, vmse.CompiledSmoother, vmse.Explanation)
    for name, parameter in () if is_result else inspect.signature(call).parameters.items():
        if name != "self":
            line = re.search(rf"^(\w+, )*{name}(, \w+)* : .*", text, re.MULTILINE)
            assert line, name
            assert parameter.default is parameter.empty or "default" in line[0], name
    assert inspect.isclass(call) or call is vmse.save or "Returns\n---" in text
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    example = doctest.DocTestParser().get_doctest(text, {}, call.__qualname__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert attempted
    assert not failed
