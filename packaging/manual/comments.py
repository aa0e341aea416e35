"""Turns the plain text of a comment or a docstring into Markdown."""

from __future__ import annotations

import itertools
import re
import textwrap

_GROUP = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_SUFFIX = rf"{_GROUP}|<[\w<>:, ]+>|\{{[^{{}}]*\}}|\[\w*\]"
# What is code even without backquotes, unless it is inside a word or a quotation.
_CODE = re.compile(
    rf"""(`[^`]*` | <[a-z][\w/.]+> | (?<![\w"./:-]) (?:
          [\w/]+\.h\b
        | [A-Za-z][\w:.]* (?<![:.]) (?:{_SUFFIX}) (?:{_SUFFIX}|\.\w+)*  # f(x).g, List<T>
        | (?:(?:\w+::)+\w+ | \w*[A-Za-z]_\w* | Opdock[A-Z]\w*) (?![\w"]) \*?
    ))""",
    re.VERBOSE,
)
# A docstring describes parameters in lines such as "rows, height: ...".
_PARAMETERS = re.compile(r"[a-z_]+(?:, [a-z_]+)*(?=: )")


def fenced(code: str, language: str = "") -> str:
    return f"```{language}\n{code}\n```"


def inline(text: str) -> str:
    """The text in one line, with code in backquotes and nothing else that Markdown would read."""
    parts = _CODE.split(" ".join(text.split()))
    parts[1::2] = [f"`{code.strip('`')}`" for code in parts[1::2]]
    parts[::2] = [
        re.sub(r"[*\\\[]|(?<=\])\(|\b_", r"\\\g<0>", prose).replace("<", "&lt;")
        for prose in parts[::2]
    ]
    return "".join(parts)


def markdown(text: str, language: str) -> str:
    """Indented lines become a block: of code in `language`, or of text if they are a table."""
    blocks = []
    for paragraph in re.split(r"\n\n(?=\S)", text.strip("\n")):
        if paragraph.startswith(">>> "):
            blocks.append(fenced(paragraph, "pycon"))
        elif language == "python" and _PARAMETERS.match(paragraph):
            blocks.append("\n".join(map(_parameter, re.split(r"\n(?=\S)", paragraph))))
        else:
            lines = paragraph.splitlines()
            for is_prose, run in itertools.groupby(lines, lambda line: bool(line[:1].strip())):
                part = textwrap.dedent("\n".join(run)).strip("\n")
                is_code = language == "python" or part.endswith((";", "}"))
                blocks.append(
                    _wrapped(inline(part)) if is_prose else fenced(part, language * is_code)
                )
    return "\n\n".join(blocks)


def _parameter(item: str) -> str:
    names, _, meaning = item.partition(": ")
    return _wrapped(f"- `{names.replace(', ', '`, `')}`: {inline(meaning)}", "  ")


def _wrapped(line: str, indent: str = "") -> str:
    # A line that starts with a sign or a number could be read as a list or a quotation.
    glued = re.sub(r" (?=[-+>#]|\d+\.)", "\0", line)
    lines = textwrap.wrap(
        glued, 110, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace("\0", " ")
