"""The rules of `docs/architecture.md` that a compiler does not enforce."""

import re

import graphlib
import pytest
from harness import ROOT

pytestmark = pytest.mark.sim
CRATES = ROOT / "crates"
SYSTEM = re.compile(r'\b(libc|rustix)::|std::os::|target_(arch|os)|(std|core)::arch|\basm!|"/(proc|sys)/')
# The entry points of the libraries that are loaded into the user's process, and what is never shipped.
MAY_NAME_A_SYSTEM = ("os/", "inject/preload/", "sim/libcuda/src/threads.rs", "testing/")


def code(file):
    """Without its comments and its tests."""
    return re.sub(r"(?m)^\s*//.*", "", file.read_text().split("#[cfg(test)]\nmod tests")[0])


def sources(folder):
    return [file for file in folder.rglob("*.rs") if "src" in file.relative_to(CRATES).parts]


def test_only_the_os_crate_and_the_entry_points_name_a_system():
    naming = {str(file.relative_to(CRATES)) for file in sources(CRATES) if SYSTEM.search(code(file))}
    assert "os/src/linux/process.rs" in naming
    assert {file for file in naming if not file.startswith(MAY_NAME_A_SYSTEM)} == set()


def paths(tree, before=()):
    """Each path of `a::{b, c::{d}}`, as a tuple."""
    head, brace, rest = tree.strip().partition("{")
    before += tuple(part.split()[0] for part in head.split("::") if part.strip())
    if not brace:
        yield before
    for branch in re.findall(r"(?:[^,{}]|\{[^{}]*\})+", rest.rpartition("}")[0]):
        yield from paths(branch, before)


def test_the_supervisors_modules_import_each_other_in_no_circle():
    source = CRATES / "supervisor/src"
    files = {
        tuple(part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")): file
        for file in sources(source)
    }

    def imports(module):
        text = code(files[module])
        trees = re.findall(r"\buse ([^;]+);", text) + re.findall(r"\b(?:crate|super)(?:::\w+)+", text)
        for path in (path for tree in trees for path in paths(tree)):
            start = () if path[0] == "crate" else module[: len(module) - path.count("super")]
            whole = start + tuple(part for part in path if part not in ("crate", "super", "self"))
            target = next(whole[:length] for length in range(len(whole), -1, -1) if whole[:length] in files)
            # A folder's `mod.rs` and the files in it are one part.
            if target != module[: len(target)]:
                yield target

    graph = {module: set(imports(module)) for module in files}
    assert ("process", "fault") in graph["process", "monitor"]
    graphlib.TopologicalSorter(graph).prepare()


def test_each_check_has_a_module_of_its_name_wherever_it_has_a_part():
    names = re.findall(r'row\(Check::\w+, "(\w+)"', (CRATES / "check-abi/src/selection.rs").read_text())
    folders = {
        "check-abi/src/checks": {"race", "sync", "nan"},
        "instrument/src/checks": {"race", "init", "sync", "nan"},
        "inject/interposer/src/checks": {"race", "init", "managed"},
        "diagnose/src/checks/device": {"race", "init", "sync", "nan"},
        "diagnose/src/checks/host": {"race", "leak", "managed"},
    }
    for folder, checks in folders.items():
        assert {entry.stem for entry in (CRATES / folder).iterdir()} & set(names) == checks, folder
    assert set().union(*folders.values()) == set(names)


def test_the_architecture_page_lists_each_crate_and_names_only_paths_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    for manifest in CRATES.rglob("Cargo.toml"):
        assert f"`{manifest.parent.relative_to(CRATES)}`" in page
    for path in re.findall(r"`([a-z-]+/[\w/.-]+)`", page):
        assert (CRATES / path).exists() or (ROOT / path).exists(), path
