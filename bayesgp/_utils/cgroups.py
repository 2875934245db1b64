"""The memory and CPU limits that Linux control groups put on this process, as in a container or a batch job.

A group is a folder of small files. The limits of every group above it apply too. Versions 1 and 2 name the
files differently, and a machine may use both at once.
"""

import math
import os
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_NO_LIMIT = 2**62  # Version 1 writes "no limit" as a number of bytes above this.


def _read(folder: Path, name: str) -> str:
    """Empty for a file that is missing, as where a group does not control that resource."""
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _number(text: str) -> float:
    """Infinite for "max", "-1" and "", which all mean that there is no limit."""
    return int(text) if text.strip().isdigit() else math.inf


@cache
def _groups(resource: str) -> tuple[int, list[Path]]:
    """The version that controls a resource, and the folders of this process's group and of those above it."""
    paths = {}
    for line in _read(_PROCESS, "cgroup").strip().splitlines():
        _, resources, path = line.split(":", 2)
        paths.update(dict.fromkeys(resources.split(","), PurePosixPath(path)))
    version = 1 if resource in paths else 2
    own = paths.get(resource) or paths.get("")  # Version 2 has one line, which names no resource.
    if own is None:
        return version, []
    folders: list[Path] = []
    for line in _read(_PROCESS, "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        fields = system.split(" ")
        kind, options = fields[0], fields[-1].split(",")
        if (version == 2 and kind == "cgroup2") or (kind == "cgroup" and resource in options):
            # A container often mounts only its own part of the tree, which starts at `root`.
            root, top = mount.split(" ")[3:5]
            inside = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            folders += [Path(top, path) for path in (inside, *inside.parents)]
    return version, folders


def _statistics(folder: Path) -> dict[str, int]:
    words = _read(folder, "memory.stat").split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


@cache
def _inherited_limit(top: Path) -> float:
    """In version 1, the lowest memory limit of the groups above those that a container can see."""
    return _statistics(top).get("hierarchical_memory_limit", math.inf)


def free_memory() -> float:
    """Bytes left under the tightest limit, or infinity. All of a group's processes count against its limit.

    Cached file contents count as free, since the kernel drops them before it refuses memory.
    """
    version, folders = _groups("memory")
    free = math.inf
    for folder in folders:
        if version == 1:
            limit = min(_number(_read(folder, "memory.limit_in_bytes")), _inherited_limit(folders[-1]))
            usage, cached = "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
        else:
            limit = _number(_read(folder, "memory.max"))
            usage, cached = "memory.current", ("active_file", "inactive_file")
        if limit < _NO_LIMIT:
            statistics = _statistics(folder)
            used = int(_read(folder, usage) or 0) - sum(statistics.get(name, 0) for name in cached)
            free = min(free, limit - max(used, 0))
    return max(free, 0)


def cores() -> float:
    """The tightest CPU quota, rounded up to whole cores, or infinity."""
    version, folders = _groups("cpu")
    fewest = math.inf
    for folder in folders:
        if version == 1:
            quota, period = _read(folder, "cpu.cfs_quota_us"), _read(folder, "cpu.cfs_period_us")
        else:
            quota, _, period = _read(folder, "cpu.max").partition(" ")
        if _number(quota) < math.inf:
            fewest = min(fewest, max(1, math.ceil(_number(quota) / _number(period))))
    return fewest
