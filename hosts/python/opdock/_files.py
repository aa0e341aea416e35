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
    """A plugin file as `opdock doctor` shows it. A field that does not apply is empty.

    status: "ok", "absent", "rejected", "outdated", "shadowed", "disabled" or "library".
    plugin, version: the name and version of the build that was loaded from the file.
    digest: the SHA-256 of that build.
    cause, remedy: why the file is not in use, and what to do about it.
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
    """What a reload has changed, as lists of PluginFile.

    A plugin is `replaced` if a different build of the same name was in use. `rejected` has every
    file and directory that is rejected now, even if it was rejected before the reload.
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
