"""What MkDocs needs to show pages that are written to be read in the checkout."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[3]
_PAGES = ("README.md", "CHANGELOG.md", "docs/**/*.md", "samples/**/README.md")
_IMAGES = (".png", ".svg")
_LANGUAGES = {".cc": "cpp", ".h": "cpp", ".cu": "cuda", ".txt": "cmake", "": "text"}
# Code comes first, so that what looks like a link inside it is passed over.
_LINK = re.compile(r"(?ms:^```.*?^```)|`[^`]*`|\]\((?!\w+:)(?P<target>[^)#]+)")


def on_files(files: Any, config: Any) -> None:
    """Adds the pages, and a page for each source file or folder that one of them links to."""

    def add(path: Path) -> Path:
        """Returns the path under which the site has it."""
        if (path / "README.md").exists():
            path /= "README.md"
        is_source = path.suffix not in (".md", *_IMAGES)
        # The suffix keeps a folder's page apart from the folder, and x.cc apart from x.h.
        place = path.with_name(f"{path.name}.source.md") if is_source else path
        uri = place.relative_to(ROOT).as_posix()
        if uri not in files.src_uris:
            inclusion = InclusionLevel.NOT_IN_NAV if is_source else InclusionLevel.INCLUDED
            file = File.generated(config, uri, content=b"", inclusion=inclusion)
            files.append(file)
            if path.suffix in _IMAGES:
                file.content_bytes = path.read_bytes()
            else:
                text = _source_page(path) if is_source else path.read_text()
                file.content_string = _LINK.sub(lambda link: follow(link, path), text)
        return place

    def follow(link: re.Match[str], page: Path) -> str:
        if not link["target"]:
            return link[0]
        target = (page.parent / link["target"]).resolve()
        if not target.exists() or ROOT not in target.parents:
            return link[0]  # MkDocs reports it
        return "](" + os.path.relpath(add(target), page.parent)

    for pattern in _PAGES:
        for page in sorted(ROOT.glob(pattern)):
            add(page)


def _source_page(path: Path) -> str:
    if path.is_dir():
        items = sorted(item for item in path.iterdir() if item.name[0] not in "._")
        names = [item.name + "/" * item.is_dir() for item in items]
        body = "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
    else:
        language = _LANGUAGES.get(path.suffix, path.suffix[1:])
        body = f"````{language}\n{path.read_text(errors='replace')}\n````"
    return f"---\nsearch: {{exclude: true}}\n---\n# {path.relative_to(ROOT)}\n\n{body}\n"


def on_page_content(html: str, **_: Any) -> str:
    """In a table, GitHub reads `a \\| b` as code without the backslash."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)


def on_post_build(config: Any) -> None:
    """Lets the search work from file://, where a browser starts no worker from a file.

    Material would fetch a script from another host for that, unless the name of a polyfill has
    "iframe-worker" in it. Ours starts the worker from its text.
    """
    site = Path(config.site_dir)
    (worker,) = site.glob("assets/javascripts/workers/search.*.min.js")
    (site / config.extra["polyfills"][0]).write_text(
        "window.Worker = class extends Worker { constructor() {\n"
        f"  super(URL.createObjectURL(new Blob([{json.dumps(worker.read_text())}])));\n"
        "} };\n"
    )
