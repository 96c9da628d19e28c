"""A saved case."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping  # noqa: UP035 (Python 3.8 can subscript only this one)

if TYPE_CHECKING:
    from numpy.typing import NDArray

FORMAT = 1
REPORT = "report.json"
MOST_JSON_BYTES = 1 << 30


class Arrays(Mapping[str, "NDArray[Any]"]):
    """A mapping from names to read-only, memory-mapped NumPy arrays."""

    unsaved: list[dict[str, Any]]

    def __init__(self) -> None:
        self.unsaved = []
        self._files: dict[str, tuple[Path, Path]] = {}

    def _take(self, listing: dict[str, Any], report: Path, prefix: str) -> None:
        for entry in listing.get("arrays", []):
            name = prefix + entry["name"]
            if entry.get("file"):
                key = f"{name}@{entry.get('pid')}" if name in self._files else name
                self._files[key] = report.parent, _relative(entry["file"])
        self.unsaved += listing.get("unsaved", [])

    @property
    def arrays(self) -> Mapping[str, NDArray[Any]]:
        return self

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._files:
            why = [array.get("why") for array in self.unsaved if array.get("name") == name]
            raise KeyError(f"{name} was not saved: {why[0]}" if why else name)
        import numpy

        array: NDArray[Any] = numpy.load(_plain_file(*self._files[name]), mmap_mode="r")
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


class Snapshot(Arrays):
    """The arrays at one moment, from `--rewind` or `--save-at`."""

    def __init__(self, listing: dict[str, Any], report: Path, prefix: str) -> None:
        super().__init__()
        self.name: str = prefix + listing["name"]
        self.when: str = listing.get("when", "")
        self.seconds: float = listing.get("seconds", 0.0)
        """Since its process started CUDA."""
        self.launch: dict[str, Any] | None = listing.get("launch")
        self._take(listing, report, prefix)

    def __repr__(self) -> str:
        return f"<snapshot {self.name}, {self.when}: {len(self)} arrays>"


class Case(Arrays):
    """A mapping from names to read-only, memory-mapped NumPy arrays, with the findings beside them.

    A folder that holds one case for each rank opens as one, whose names start with the rank's folder. When several
    processes saved an array of one name, the later ones end in `@PID`.
    """

    findings: list[dict[str, Any]]
    """As in `report.json`, root causes first."""
    unchecked: list[dict[str, Any]]
    snapshots: list[Snapshot]
    """Oldest first."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = Path(path)
        self.findings, self.unchecked, self.snapshots = [], [], []
        if self.path.is_file():
            reports, self.path = [self.path], self.path.parent
        elif os.path.lexists(self.path / REPORT):
            reports = [self.path / REPORT]
        else:
            # Not `glob`, which in some Pythons lists a folder behind a link.
            ranks = sorted(self.path.iterdir()) if self.path.is_dir() else []
            reports = [rank / REPORT for rank in ranks if os.path.lexists(rank / REPORT)]
        if not reports:
            raise FileNotFoundError(f"{self.path} is not a culprit case: it has no {REPORT}")
        for report in reports:
            self._add(report, "" if report.parent == self.path else f"{report.parent.name}/")
        if len(reports) > 1:
            self.findings.sort(key=_precedence)

    def _add(self, file: Path, prefix: str) -> None:
        if _plain_file(self.path, file.relative_to(self.path)).stat().st_size > MOST_JSON_BYTES:
            raise ValueError(f"{file} is over the limit of 1 GiB for a case's JSON")
        try:
            report = json.loads(file.read_bytes())
            is_newer = report["format"] > FORMAT
            if not is_newer:
                self._take(report, file, prefix)
                taken = [Snapshot(listing, file, prefix) for listing in report.get("snapshots", [])]
                self.snapshots += sorted(taken, key=lambda snapshot: snapshot.seconds)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{file} is not a culprit report: {error!r}") from None
        if is_newer:
            raise ValueError(
                f"{file} has format {report['format']}, and this reads up to {FORMAT}: upgrade gpu-culprit"
            )
        self.findings += report.get("findings", [])
        self.unchecked += report.get("unchecked", [])

    def __repr__(self) -> str:
        lines = [f"{each.get('severity')}[{each.get('kind')}]: {each.get('message')}" for each in self.findings]
        names = ", ".join([*self][:20] + ["..."] * (len(self) > 20))
        lines += [f"arrays: {names or 'none'}", *map(repr, self.snapshots)]
        return "\n  ".join([f"culprit case {self.path}", *lines])


def _precedence(finding: dict[str, Any]) -> tuple[bool, bool, float]:
    """Of a job's errors, the first fault leads. `culprit show` also folds what the other ranks made of it."""
    may_be_echo = bool(finding.get("survivable")) or finding.get("kind") in {"hang", "host-crash"}
    return finding.get("severity") != "error", may_be_echo, finding.get("time", 0.0)


def _relative(name: str) -> Path:
    """A case may come from a stranger, and must not name files outside itself."""
    file = Path(name)
    if file.is_absolute() or ".." in file.parts:
        raise ValueError(f"{file} is outside the case")
    return file


def _plain_file(folder: Path, name: Path) -> Path:
    """Nor may it lead outside through a link, a pipe or a device."""
    for part in name.parts:
        folder /= part
        if folder.is_symlink():
            raise ValueError(f"{folder} is a link, which could lead outside the case")
    if not stat.S_ISREG(folder.stat().st_mode):
        raise ValueError(f"{folder} is not a plain file")
    return folder
