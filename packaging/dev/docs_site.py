"""Builds the manual's site, with MkDocs in an environment of its own."""

from __future__ import annotations

from dev import environment, installer
from dev.checkout import ROOT, SHARED_STATE, STATE
from dev.process import locked, run_step, say

_PREFIX = SHARED_STATE / "docs-env"


def build() -> None:
    requirements, stamp = (environment.LAYERS / "docs.yml").read_text(), _PREFIX / "installed.yml"
    with locked(SHARED_STATE / "env.lock"):
        if not stamp.exists() or stamp.read_text() != requirements:
            say(f"installing MkDocs in {_PREFIX}")
            installer.install(_PREFIX, environment.parse_requirements(requirements).conda)
            stamp.write_text(requirements)
    site = STATE / "site"
    options = [f"--config-file={ROOT}/packaging/manual/site/mkdocs.yml", f"--site-dir={site}"]
    variables = {**environment.variables(), "NO_MKDOCS_2_WARNING": "1"}
    run_step([_PREFIX / "bin/python", "-B", "-m", "mkdocs", "build", *options], variables)
    say(f"open {(site / 'index.html').as_uri()}")
