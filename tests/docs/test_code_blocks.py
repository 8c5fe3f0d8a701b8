"""Runs each page's Python, top to bottom, as a reader who pasted it would."""

import ast
import asyncio
import importlib
import json
import shlex
import sysconfig
from inspect import iscoroutine
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, blocks_of, name_of

SEARCH = "--agentopt-selector=brute_force"
WITH_CODE = [page for page in PAGES if any(b.language == "python" for b in blocks_of(page))]


@pytest.mark.parametrize("page", WITH_CODE, ids=name_of)
def test_the_code_runs(page, reader):
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page):
        is_python = block.language == "python"
        if is_python:
            # Padded, so that a traceback names the line of the page.
            source = "\n" * block.line + block.text
            code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if "not run" in block.directives:
            continue
        where = f"{name_of(page)}, line {block.line}"
        if "prints" in block.directives:
            assert block.directives["prints"] in " ".join(output_of(reader, block, where)), where
            continue
        if is_python and block.has_tests and block.directives.get("run") != "below":
            run_tests(reader, block, where)
            continue
        if block.file_name:
            save(reader, block.file_name, block)
        if is_python and iscoroutine(pending := eval(code, namespace)):
            asyncio.run(pending)


def save(reader, name, block):
    path = reader.path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.text, encoding="utf-8")
    importlib.invalidate_caches()
    return path


def output_of(reader, block, where):
    """Its words, since the terminal's width decides where lines break."""
    for line in block.text.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        run = reader.run(Path(sysconfig.get_path("scripts"), program), *arguments)
        assert run.ret == 0, where
        yield from " ".join(run.outlines + run.errlines).split()


def run_tests(reader, block, where):
    path = save(reader, block.file_name or f"test_line_{block.line}.py", block)
    results = reader.path / f"line_{block.line}.json"
    has_evals = "mark.agentopt" in block.text
    arguments = shlex.split(block.directives.get("run", SEARCH if has_evals else ""))
    if any(each.startswith("--agentopt-selector") for each in arguments):
        arguments.insert(0, f"--agentopt-json={results}")

    run = reader.runpytest_inprocess(path, *arguments)

    assert run.ret == 0, where
    assert run.parseoutcomes().get("passed"), where
    # An eval that crashes for some combos only is data to a search, but a fault in a page.
    evals = json.loads(results.read_text())["evals"] if results.exists() else []
    assert not any(combo["errors"] for each in evals for combo in each["combos"]), where
