"""The manual's examples run, its links lead somewhere, and its reference matches the code."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.config_reference import pages
from stream_bayes.config.run import load_config
from stream_bayes.pipeline.plan import Plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def pages_with(*languages):
    chosen = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with("python", "pycon")
def test_python_examples(page):
    names = {"__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for text in blocks(page, "python", "pycon"):
        if ">>>" in text:
            example = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            assert not runner.run(example, clear_globs=False).failed
            names = example.globs
        else:
            exec(compile(text, page.name, "exec"), names)


@pages_with("console")
def test_terminal_examples(page):
    """In a `console` block, each `$` line runs, and prints the lines that follow it."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for text in blocks(page, "console"):
        for command, shown in re.findall(
            r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", text, re.MULTILINE
        ):
            done = subprocess.run(
                command,
                shell=True,
                text=True,
                env=os.environ | {"PATH": path},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=120,
            )
            assert (done.returncode != 0) == ("error:" in shown), done.stdout
            assert " ".join(shown.split()) in " ".join(done.stdout.split())


@pages_with("yaml")
def test_yaml_examples(page, monkeypatch):
    for text in blocks(page, "yaml"):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, "http://127.0.0.1:1/example" if "URL" in name else "example")
        if re.search(r"^sources:", text, re.MULTILINE):
            Path("example.yaml").write_text(text, encoding="utf-8")
            assert Plan(load_config("example.yaml")).models


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_matches_the_config_models():
    for path, text in pages().items():
        assert path.read_text("utf-8") == text, "run python scripts/config_reference.py"
