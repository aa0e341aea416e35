"""The manual's code is tested, as docs/internals/contributing.md says, and its links are whole."""

import re
import shlex
import textwrap

import pytest
from docs.pages import BLOCK, MARK, PAGES, ROOT, blocks_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def is_region_of(code, file):
    """Whether `code` is consecutive lines of the file, perhaps less indented."""
    lines, size = file.read_text().splitlines(keepends=True), code.count("\n")
    regions = ("".join(lines[start : start + size]) for start in range(len(lines)))
    return textwrap.dedent(code) in map(textwrap.dedent, regions)


def prose_of(page):
    return re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_each_block_is_quoted_or_run_or_no_code(page):
    for block in blocks_of(page):
        is_plain_text = not block.language and not re.search(r"^\$ ", block.code, re.MULTILINE)
        is_tested = block.mark or block.is_run or block.is_dev_command
        assert is_tested or is_plain_text, f"nothing tests line {block.line}:\n{block.code}"


@each_page
def test_each_mark_is_true(page):
    assert not MARK.search(prose_of(page)), "a mark has no block after it"
    for mark, file, _, code, _ in blocks_of(page):
        if mark == "from":
            assert is_region_of(code, ROOT / file), f"{file} no longer has:\n{code}"
        elif mark == "run by":
            assert page.name in (ROOT / file).read_text(), f"{file} does not read this page"


@each_page
def test_dev_commands_name_files_and_benchmarks_that_exist(page):
    for block in (block for block in blocks_of(page) if block.is_dev_command):
        words = shlex.split(block.code, comments=True)
        files = [word for word in words if re.fullmatch(r"(docs|samples|tests)/[a-z\d_./]+", word)]
        files += [
            f"tests/benchmarks/{name}.py" for name in re.findall(r"dev bench (\w+)", block.code)
        ]
        assert [file for file in files if not (ROOT / file).exists()] == []


@each_page
def test_relative_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name} has no #{anchor}"
