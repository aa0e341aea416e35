"""The generated pages of docs/reference. As a program, writes them."""

from __future__ import annotations

from collections.abc import Callable

from dev.checkout import ROOT
from manual import header_pages, ops_page, python_page

FOLDER = ROOT / "docs/reference"
PAGES: dict[str, Callable[[], str]] = {
    "plugin-api.md": header_pages.PLUGIN_API.page,
    "host-api.md": header_pages.HOST_API.page,
    "c-api.md": header_pages.C_API.page,
    "python-api.md": python_page.page,
    "ops.md": ops_page.page,
}


def text_of(name: str) -> str:
    title, rest = PAGES[name]().split("\n", 1)
    note = "<!-- Generated from the source by `./dev docs --generate`. Don't edit this page. -->"
    return f"{title}\n\n{note}\n{rest}\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / page).write_text(text_of(page))
