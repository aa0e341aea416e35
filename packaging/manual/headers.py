"""What a C or C++ header shows its users, as Markdown: declarations and their comments.

tree-sitter parses the header alone, so nothing that it includes, such as CUDA, has to be there.
"""

from __future__ import annotations

import os
import re
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from manual.comments import fenced, markdown

# Public to the compiler, but only for opdock's own headers and for the code that it generates.
_HIDDEN_NAMES = {
    *("OPDOCK_CUDA_COMPILER", "OPDOCK_MATH_FUNCTION", "OPDOCK_VECTOR_CODE", "OPDOCK_WIDE_VECTORS"),
    *("KernelSet::Declaration", "KernelSet::collect", "List::Iterator"),
    *("Outputs::to_list", "Outputs::to_tensor"),
    *("Argument", "OPDOCK_EXPORT", "check_reserved", "words_of"),
}
_HIDDEN_DECLARATIONS = re.compile(
    r"""\bDual<  # the overloads that differentiate a formula
      | ^static_assert | ^~ | ^\#define\ \w+_H_$
      | ^friend\ void\ append_text
      | ^auto&\ kernel\(  # only explains a mistake
      | ^(explicit\ )?[A-Z]\w*\([^)]*Opdock(\w*Context|Registrar|PreparedCall|FileList)\*
    """,
    re.VERBOSE,
)
# These stand in for the preprocessor, and take opdock::detail out of the signatures.
_REWRITES = {
    r"^#ifdef __cplusplus\n.*\n#endif\n": "",
    r"^//.*\n#include.*\n": "",
    r"^#(if|else|endif|include|pragma|undef).*\n": "",
    r"(?<!define )\b(OPDOCK_(EXPORT|INLINE|HOST_DEVICE)|__device__|inline) ": "",
    r" *// NOLINT.*": "",
    r"\[\[(gnu::[^]]*)\]\] ": "",
    r", gnu::cold, gnu::noinline": "",
    r"^OPDOCK_MATH_FUNCTION\((\w+),.*(\n .*)*": r"template <class T> auto \1(T number);",
    r"\bdetail::(Common<A, B>|RealFor<T>)": "auto",
    r" = detail::NotDeduced": "",
    r"checks_bounds = \w+": "checks_bounds",
}
_RECORDS = ("class_specifier", "struct_specifier")
_SEPARATOR = "\n\n// The next block.\n\n"


@dataclass
class _Group:
    """Declarations on consecutive lines, and the comment above them."""

    comment: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    follows_gap: bool = False
    has_hidden: bool = False


def describe(header: Path, language: str) -> str:
    """The header's opening comment, and then a section for each group of declarations."""
    source = header.read_text()
    for pattern, replacement in _REWRITES.items():
        source = _rewritten(source, pattern, replacement)
    root = Parser(Language(tree_sitter_cpp.language())).parse(source.encode()).root_node
    opening, *groups = _groups(list(_top_level(root)), scope="")
    opening.has_hidden = False  # its comment is not about the include guard below it

    # What both branches of an #if declare, or what is declared ahead, counts where it comes last.
    seen: set[str] = set()
    for group in reversed(groups):
        pairs = dict(zip(group.code, group.names, strict=True))
        group.code = [code for code in pairs if code not in seen]
        group.names = [pairs[code] for code in group.code]
        seen.update(pairs)

    groups = [group for group in [opening, *groups] if group.code or not group.has_hidden]
    blocks = _formatted(["\n".join(group.code) for group in groups], header)
    parts, last_heading = [], ""
    for group, block in zip(groups, blocks, strict=True):
        if block and (heading := _heading(group.names)) != last_heading:
            parts.append(last_heading := heading)
        parts += [markdown(_plain(group.comment), language), block and fenced(block, language)]
    return "\n\n".join(filter(None, parts))


def _rewritten(source: str, pattern: str, replacement: str) -> str:
    """Leaves the words of comments as they are."""
    either = re.compile(rf"{pattern}|(?P<comment>//.*|/\*(?s:.*?)\*/)", re.MULTILINE)
    return either.sub(lambda found: found["comment"] or found.expand(replacement), source)


def _top_level(parent: Node) -> Iterator[Node]:
    for node in parent.named_children:
        if node.type != "namespace_definition":
            if not _text(node).startswith(("/* ---", "// namespace")):
                yield node
        elif not _text(node.child_by_field_name("name")).endswith("detail"):
            yield from _top_level(node.children[-1])


def _groups(nodes: list[Node], scope: str) -> list[_Group]:
    groups: list[_Group] = []
    last_row, was_comment, was_shown = -2, False, False
    for node in nodes:
        is_comment, row = node.type == "comment", node.start_point.row
        if is_comment and row == last_row:
            if was_shown:
                groups[-1].code[-1] += f"  {_text(node)}"
            continue
        if row > last_row + 1 or (is_comment and not was_comment):
            groups.append(_Group(follows_gap=row > last_row + 1))
        if is_comment:
            groups[-1].comment.append(_text(node))
        else:
            name, code = _name(node), _declaration(node)
            was_shown = not (scope + name in _HIDDEN_NAMES or _is_machinery(code))
            groups[-1].has_hidden |= not was_shown
            if was_shown:
                groups[-1].names.append(name)
                groups[-1].code.append(code)
        last_row, was_comment = row + _text(node).rstrip().count("\n"), is_comment
    return groups


def _is_machinery(code: str) -> bool:
    first_lines = re.sub(r"^template <.*>\s*", "", code.partition("{")[0])
    return bool(_HIDDEN_DECLARATIONS.search(first_lines))


def _declaration(node: Node) -> str:
    """Without function bodies, private members, and template parameters that only constrain."""
    if node.type.startswith("preproc_"):
        # Only a constant's value is part of the contract.
        is_constant = re.match(r'#define \w+ +[-("\d]', _text(node))
        parts = map(node.child_by_field_name, ("name", "parameters"))
        return _text(node).strip() if is_constant else "#define " + "".join(map(_text, parts))
    if node.type == "template_declaration":
        parameters = map(_text, node.children[1].named_children)
        named = ", ".join(each for each in parameters if not each.startswith("class ="))
        return f"template <{named}>\n{_declaration(node.named_children[-1])}"
    if node.type == "friend_declaration":
        return _before(node, node.children[-1]) + " " + _declaration(node.children[-1])
    if node.type == "field_declaration" and _members_of(node.children[0]):
        return _declaration(node.children[0])
    if body := _members_of(node):
        return f"{_before(node, body)} {{\n{_public_members(node, body)}\n}};"
    for child in node.children if node.type == "function_definition" else ():
        if child.type in ("field_initializer_list", "compound_statement"):
            return _before(node, child) + ";"
    return _text(node).removesuffix(";") + ";"


def _members_of(node: Node) -> Node | None:
    return node.child_by_field_name("body") if node.type in _RECORDS else None


def _public_members(record: Node, body: Node) -> str:
    is_public = is_struct = record.type == "struct_specifier"
    members = []
    for node in body.named_children:
        if node.type == "access_specifier":
            is_public = _text(node) == "public"
        elif is_public:
            members.append(node)
    text = "".join(
        "\n" * group.follows_gap + "\n".join([*group.comment, *group.code]) + "\n"
        for group in _groups(members, scope=f"{_name(record)}::")
        if group.code or not group.has_hidden
    )
    return "public:\n" * (not is_struct) + text.strip()


def _name(node: Node) -> str:
    if node.type == "enum_specifier" and not node.child_by_field_name("name"):
        names = [_name(item) for item in node.children[-1].children if item.type == "enumerator"]
        prefix = os.path.commonprefix(names).rpartition("_")[0]
        if len(names) > 1 and prefix != "OPDOCK":
            return f"{prefix}_*"
        return "`, `".join(names)
    if node.type == "template_type" or not node.named_children or node.type == "operator_name":
        return _text(node).partition("<")[0]
    inner = map(node.child_by_field_name, ("declarator", "name", "type"))
    return _name(next(filter(None, inner), node.named_children[-1]))


def _heading(names: list[str]) -> str:
    unique = [f"`{name}`" for name in dict.fromkeys(names)]
    return "### " + (", ".join(unique) if len(unique) <= 4 else f"{unique[0]} and others")


def _plain(comments: list[str]) -> str:
    text = re.sub(r"^(//|/\*| *\*(?!/))|\s*\*/$", "", "\n".join(comments), flags=re.MULTILINE)
    return textwrap.dedent(text)


def _formatted(blocks: list[str], header: Path) -> list[str]:
    command = ["clang-format", f"--assume-filename={header}"]
    text = subprocess.check_output(command, input=_SEPARATOR.join(blocks), text=True)
    return [block.strip() for block in text.split(_SEPARATOR.strip())]


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _before(node: Node, child: Node) -> str:
    return (node.text or b"")[: child.start_byte - node.start_byte].decode().rstrip()
