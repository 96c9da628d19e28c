"""A case from a stranger cannot make culprit read or write outside it, hang, or take much memory."""

import ctypes
import os
import shutil
import stat
import struct
import subprocess
import sys

import pytest
import saved_case
from harness import ROOT
from saved_case import FORMATS, editing, only

sys.path.insert(0, str(ROOT / "python"))
import gpu_culprit  # noqa: E402

SECRET = "a-private-line"
FILES = ["report.json", "calls-*.json", "gpu-*.core", "arrays/x.npy", "snapshots/*-after/x.npy", "replay/*.json"]
FILES += ["replay/*.ptx"]
ALL_EVENTS = 0xFFF
ADDR_NO_RANDOMIZE = 0x40000
libc = ctypes.CDLL(None, use_errno=True)


@pytest.fixture
def case(culprit):
    return saved_case.copy(culprit.folder)


class Outside:
    """A sound copy of the case beside it, with a secret. The kernel tells of all that is done to it."""

    def __init__(self, folder):
        self.folder = shutil.copytree(saved_case.FOLDER, folder / "outside")
        self.secret = self.folder / "secret.cu"
        self.secret.write_text(f"{SECRET}\n" * 300)
        self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.events < 0:
            pytest.skip("there is no inotify")
        for path, _, _ in list(os.walk(self.folder)):
            assert libc.inotify_add_watch(self.events, os.fsencode(path), ALL_EVENTS) >= 0

    def was_touched(self):
        try:
            return bool(os.read(self.events, 1 << 16))
        except BlockingIOError:
            return False


@pytest.fixture
def outside(culprit):
    outside = Outside(culprit.folder)
    yield outside
    os.close(outside.events)


def open_in_every_way(culprit, case, outside):
    """Gives all that was said."""
    commands = [["show", "case", "--format", each] for each in FORMATS] + [["show", "case", "--calls"]]
    commands += [["show", case / "report.json"], ["replay", "case", "--device", "sim", "--format", "html"]]
    commands += [["show", dump, "--format", "json"] for dump in case.glob("gpu-*.core")]
    before = sorted(os.listdir(culprit.folder))
    results = [culprit(*command) for command in commands]
    assert all(result.status in {0, 1} and SECRET not in result.stdout + result.stderr for result in results)
    try:
        loaded = gpu_culprit.load(case)
        [arrays[name] for arrays in [loaded, *loaded.snapshots] for name in arrays]
    except (ValueError, OSError) as error:
        print(error)
    assert not outside.was_touched() and sorted(os.listdir(culprit.folder)) == before
    return "".join(result.stdout + result.stderr for result in results)


def test_the_watch_on_the_outside_works(culprit, outside):
    assert not outside.was_touched()
    culprit("show", "outside")
    assert outside.was_touched()


@pytest.mark.parametrize("name", [*FILES, "arrays", "replay", "snapshots"])
def test_links(culprit, case, outside, name):
    path = only(case, name)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to(outside.folder / path.relative_to(case))
    assert "outside the case" in open_in_every_way(culprit, case, outside)


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, "pipe") for name in FILES), *((name, "device") for name in FILES[:2])]
)
def test_pipes_and_devices(culprit, case, outside, name, kind):
    (path := only(case, name)).unlink()
    try:
        os.mkfifo(path) if kind == "pipe" else os.mknod(path, stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
    except PermissionError:
        pytest.skip("only root can make a device")
    assert "not a plain file" in open_in_every_way(culprit, case, outside)


@pytest.mark.parametrize("start", ["absolute", "../outside", "arrays/../../outside"])
@pytest.mark.parametrize("named", ["arrays/", "snapshots/", "replay/"])
def test_paths(culprit, case, outside, start, named):
    start = outside.folder if start == "absolute" else start
    for file in [case / "report.json", only(case, "replay/*.json")]:
        file.write_text(file.read_text().replace(f'"{named}', f'"{start}/{named}'))
    assert "outside the case" in open_in_every_way(culprit, case, outside)


def test_a_rank_that_is_a_link(culprit, outside):
    (case := culprit.folder / "case").mkdir()
    shutil.copytree(saved_case.FOLDER, case / "rank-0")
    (case / "rank-1").symlink_to(outside.folder)
    assert "outside the case" in open_in_every_way(culprit, case, outside)


def test_source_files(culprit, case, outside):
    for file in [*case.rglob("*.json"), only(case, "replay/*.ptx"), only(case, "*.core")]:
        text = file.read_text().replace("/src/moments.cu", str(outside.secret))
        # With no text of the line in the case, only the file could give it.
        file.write_text(text.replace('"source', '"was_source').replace('"excerpts"', '"was_excerpts"'))
    assert "secret.cu:" in open_in_every_way(culprit, case, outside)


def test_a_dump_by_itself_quotes_only_files_of_code(culprit):
    (culprit.folder / "private").write_text(f"{SECRET}\n" * 300)
    (culprit.folder / "link.cu").symlink_to("private")
    (culprit.folder / "own.cu").write_text("its own line\n" * 300)
    for name in ["private", "link.cu", "own.cu"]:
        dump = only(saved_case.FOLDER, "*.core").read_text().replace("/src/moments.cu", name)
        (culprit.folder / "dump").write_text(dump)
        shown = culprit("show", "dump").stdout
        assert (f"{name}:" in shown, SECRET in shown, "its own line" in shown) == (True, False, name == "own.cu")


REACHES = {
    "load": "ld.global.u32 %r, [%a]; st.global.u32 [%own], %r;",
    "generic": "ld.u32 %r, [%a]; st.global.u32 [%own], %r;",
    "store": "st.global.u32 [%a], 0;",
    "atomic": "atom.global.add.u32 %r, [%a], 1;",
    "copy": "cp.async.ca.shared.global [tile], [%a], 4; cp.async.wait_all;",
    "printf": "{ .param .b64 x; .param .b64 y; .param .b32 z; st.param.b64 [x], %a; st.param.b64 [y], 0;"
    " call (z), vprintf, (x, y); }",
    "call": "{ signature: .callprototype ()_ (); call %a, (), signature; }",
}
# With no `.address_size` it gets no checks, so the simulator alone must stop it.
KERNEL = """.version 8.0\n.target sm_80
.extern .func (.param .b32 z) vprintf(.param .b64 x, .param .b64 y);
.visible .entry reach(.param .u64 address, .param .u64 buffer) {
.reg .u64 %a, %own; .reg .u32 %r; .shared .align 4 .b8 tile[4];
ld.param.u64 %a, [address]; ld.param.u64 %own, [buffer];
REACH
ret; }
"""
# Where the replay's own executable is, with no randomisation.
EXECUTABLE = 0x555555554000


def replay_at_known_addresses(culprit):
    if libc.personality(ADDR_NO_RANDOMIZE) < 0:
        pytest.skip("addresses are always random here")
    try:
        return culprit("replay", "case", "--device", "sim", "--verbose")
    finally:
        libc.personality(0)


@pytest.mark.parametrize("reach", REACHES)
def test_a_kernel_cannot_reach_the_hosts_memory(culprit, case, reach):
    only(case, "replay/*.ptx").write_text(KERNEL.replace("REACH", REACHES[reach]))
    with editing(only(case, "replay/*.json")) as recipe:
        arguments = struct.pack("QQ", EXECUTABLE, int(recipe["buffers"][0]["buffer"]["address"], 16))
        recipe["trials"][0].update(symbol="reach", arguments=list(arguments))
    result = replay_at_known_addresses(culprit)
    assert (result.status, "the GPU reported" in result.stdout, "ELF" in result.stdout) == (0, True, False)


def test_a_buffer_cannot_be_put_over_the_hosts_memory(culprit, case):
    with editing(only(case, "replay/*.json")) as recipe:
        held = recipe["buffers"][0]
        held["buffer"]["address"] = held["arrays"][0]["address"] = hex(EXECUTABLE)
    result = replay_at_known_addresses(culprit)
    assert (result.status, "would not give the buffers their old addresses" in result.stderr) == (1, True)


@pytest.mark.parametrize("name", ["report.json", "calls-*.json", "replay/*.json", "replay/*.ptx"])
def test_a_huge_file_is_refused_unread(culprit, case, outside, name):
    os.truncate(only(case, name), 1 << 38)
    assert "over the limit of 1 GiB" in open_in_every_way(culprit, case, outside)


@pytest.mark.parametrize(
    ("part", "count", "why"), [("{},", 5_000_001, "5,000,000 objects"), ("[", 100_000, "recursion limit")]
)
def test_json_that_would_fill_the_memory_or_the_stack(culprit, case, part, count, why):
    (case / "report.json").write_text(f'{{"format": 1, "later": [{part * count}0{"]" * count * (part == "[")}]}}')
    result = culprit("show", "case")
    assert (result.status, why in result.stderr) == (1, True)


def test_a_recipe_with_too_many_launches(culprit, case):
    with editing(only(case, "replay/*.json")) as recipe:
        recipe["trials"] *= 65
    result = culprit("replay", "case", "--device", "sim")
    assert (result.status, "over the limit of 64 launches" in result.stderr) == (1, True)


def test_a_stream_is_judged_by_its_start(culprit):
    assert "neither a case folder" in culprit("show", "/dev/zero").stderr
    piped = culprit.start("show", "/dev/stdin", stdin=subprocess.PIPE)
    assert saved_case.LINE in culprit.finish(piped, (saved_case.FOLDER / "report.json").read_text()).stdout
