"""Keeps torch.compile from serving a graph that it traced through another version of a plugin.

Its caches know an op only by name, while a graph also holds the op's shapes and its backward op.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable

import torch

from opdock._schema import OpInfo

_MARK = "+opdock-"
_versions: dict[str, str] = {}  # of each op that has ever been loaded
_tag = ""
_has_traced = False


@functools.cache
def _digest(path: str, *_identity: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _version_of_file(path: str) -> str:
    try:
        status = os.stat(path)
        return _digest(path, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError:  # it has been removed since, and so can't be recognised again
        return os.urandom(16).hex()


def note_ops(ops: Iterable[OpInfo]) -> None:
    """Takes all that are loaded now."""
    global _tag, _has_traced
    version_of = functools.cache(_version_of_file)
    # The file stands for the rule and infer functions. Other plugins' kernels change no graph.
    versions = {op.name: f"{op._replace(kernels=(), file='')} {version_of(op.file)}" for op in ops}
    if _has_traced and any(_versions.get(name, now) != now for name, now in versions.items()):
        torch.compiler.reset()
        _has_traced = False
    _versions.update(versions)
    _tag = hashlib.sha256(ascii(sorted(versions.values())).encode()).hexdigest()[:32]


def note_tracing() -> None:
    """Puts the plugins' versions in the keys of the caches on disk, after the user's own tag.

    Dynamo traces an op before any of those is asked.
    """
    global _has_traced
    _has_traced = True
    config = torch.compiler.config
    config.cache_key_tag = config.cache_key_tag.partition(_MARK)[0] + _MARK + _tag
