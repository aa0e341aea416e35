"""The docs quote the samples word for word, and their links lead somewhere.

A comment before a block of code names the file that it is a region of:

    <!-- from samples/rms_norm/rms_norm.cc -->
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("samples/**/*.md")])
BLOCK = re.compile(r"^(?:<!-- from (\S+) -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def is_region_of(code, file):
    """Whether `code` is consecutive lines of the file, perhaps less indented."""
    lines, size = file.read_text().splitlines(keepends=True), code.count("\n")
    regions = ("".join(lines[start : start + size]) for start in range(len(lines)))
    return textwrap.dedent(code) in map(textwrap.dedent, regions)


@each_page
def test_marked_code_is_a_region_of_its_file(page):
    marked = [(source, code) for source, _, code in BLOCK.findall(page.read_text()) if source]
    assert len(marked) == page.read_text().count("<!-- from "), "a mark has no block after it"
    for source, code in marked:
        assert is_region_of(code, ROOT / source), f"{source} no longer has:\n{code}"


@each_page
def test_each_whole_plugin_and_all_code_of_the_manual_is_marked(page):
    for source, language, code in BLOCK.findall(page.read_text()):
        is_manual = page.name == "writing-an-op.md" and language in ("c", "cpp", "cmake")
        # test_writing_an_op.py holds what a console block shows to what its commands print.
        is_plugin = "OPDOCK_PLUGIN(" in code and language != "console"
        assert source or not (is_manual or is_plugin), f"no sample has:\n{code}"


@each_page
def test_relative_links_lead_to_files(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_op_reference_is_what_its_script_writes_today():
    written = subprocess.check_output([sys.executable, ROOT / "tests/docs/op_reference.py"])
    assert "### `einsum`" in written.decode()
    assert written.decode() == (ROOT / "docs/op-reference.md").read_text()
