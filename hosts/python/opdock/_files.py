"""What has become of a runtime's plugin files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

# In the order of OPDOCK_STATUS_*.
Status = Literal["ok", "absent", "rejected", "outdated", "shadowed", "disabled", "library"]
# OPDOCK_FILE_*
PLUGIN, CACHE = 0, 3

# OPDOCK_FILE_*, OPDOCK_CHANGE_* and OPDOCK_STATUS_*, and then the rest of a PluginFile.
NativeFile = tuple[int, int, int, str, str, str, str, str, str, tuple[str, ...]]


class PluginFile(NamedTuple):
    """A file as `opdock doctor` shows it. What does not apply is empty.

    `plugin`, `version` and `digest` describe the build that was loaded from it, and `digest` is
    that file's SHA-256. `cause` says why the file is not in use, and `remedy` what to do about it.
    """

    status: Status
    path: str
    plugin: str
    version: str
    digest: str
    cause: str
    remedy: str
    notes: tuple[str, ...]


class Changes(NamedTuple):
    """What a reload has done, as lists of PluginFile.

    A plugin is `replaced` if one of its name was in use with other bytes. `rejected` has every file
    and directory that is rejected now, even if it was before.
    """

    added: list[PluginFile]
    replaced: list[PluginFile]
    removed: list[PluginFile]
    rejected: list[PluginFile]


def files_of_kind(files: Iterable[NativeFile], kind: int) -> list[PluginFile]:
    return [_describe(file) for file in files if file[0] == kind]


def group_changes(files: Iterable[NativeFile]) -> Changes:
    changes = Changes([], [], [], [])
    for file in files:
        changes[file[1] - 1].append(_describe(file))  # the fields are in OPDOCK_CHANGE_*'s order
    return changes


def _describe(file: NativeFile) -> PluginFile:
    return PluginFile(get_args(Status)[file[2]], *file[3:])
