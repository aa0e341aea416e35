"""The pages of the manual and their blocks of code. As a program, runs the Python of one page."""

import doctest
import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("samples/**/*.md")])
MARK = re.compile(r"<!-- (from|save as|run by) (\S+) -->")
BLOCK = re.compile(rf"^(?:{MARK.pattern}\n+)?```(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    mark: str | None
    file: str | None
    language: str
    code: str
    line: int

    @property
    def is_python(self):
        return not self.mark and self.language == "python"

    @property
    def is_dev_command(self):
        return self.language == "sh" and self.code.startswith("./dev ")

    @property
    def is_run(self):
        is_shell = self.language in ("sh", "console") and not self.is_dev_command
        return self.is_python or self.mark == "save as" or (is_shell and not self.mark)


def blocks_of(page):
    text = page.read_text()
    if "<!-- Generated from the source" in text:
        return []  # test_generated_pages.py holds the whole page to the source
    return [Block(*at.groups(), text.count("\n", 0, at.start(4))) for at in BLOCK.finditer(text)]


def run_python(page):
    names = {"__name__": "__main__"}
    for block in (block for block in blocks_of(page) if block.is_python):
        if block.code.startswith(">>> "):
            test = doctest.DocTestParser().get_doctest(block.code, {}, "", str(page), block.line)
            test.globs = names
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            if runner.run(test, out=sys.stderr.write, clear_globs=False).failed:
                sys.exit(1)
        else:
            exec(compile("\n" * block.line + block.code, page, "exec"), names)


if __name__ == "__main__":
    run_python(Path(sys.argv[1]))
