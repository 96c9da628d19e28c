"""Another user of the machine cannot reach the supervisor, the journal, the cache or the arrays."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
import saved_case
from harness import DEBUG, PROGRAMS, ROOT, TIMEOUT, Culprit, build, read_until
from processes import until

sys.path.insert(0, str(ROOT / "python"))
from gpu_culprit.pytest_plugin import Reporter  # noqa: E402

NOBODY = 65534


def command(*arguments, user=NOBODY):
    return [sys.executable, PROGRAMS / "neighbour.py", *map(str, [user, *arguments])]


def tries(*arguments, **who):
    return subprocess.run(command(*arguments, **who), check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def can_be_another():
    return os.geteuid() == 0 and subprocess.run(command("nothing"), capture_output=True).returncode == 0


as_root = pytest.mark.skipif(not can_be_another(), reason="only root can act as another user")


@pytest.fixture
def shared(culprit):
    """A culprit whose folder is like `/tmp`, as is its `TMPDIR`, with the most careless umask."""
    folder, umask = Path(tempfile.mkdtemp(dir="/tmp")), os.umask(0)
    folder.chmod(0o1777)
    yield Culprit(folder, culprit.device)
    os.umask(umask)
    shutil.rmtree(folder)


def places(shared, cache="cache"):
    return {"XDG_CACHE_HOME": str(shared.folder / cache), "TMPDIR": str(shared.folder)}


def plant(folder, mode=0o777):
    folder.mkdir(mode)
    os.chown(folder, NOBODY, NOBODY)
    return folder


def open_to_others(folder):
    """What others could read or change in a folder that they can enter."""
    return [path.name for path in folder.iterdir() if path.lstat().st_mode & 0o077]


def leave_everything(shared):
    flags = ["--device", shared.device, "--out", "case", "--save-at", "spoil"]
    return shared("check", *flags, "--", build("inspection.cu", *DEBUG), "writer", env=places(shared))


def test_all_that_a_run_leaves_is_private(shared):
    case = leave_everything(shared).case
    assert {"arrays", "snapshots", "replay"} < set(os.listdir(case)) and (
        shared.folder / "cache/culprit/kernels"
    ).exists()
    assert open_to_others(shared.folder) == []
    assert [path for path in case.rglob("*") if path.stat().st_mode & 0o077] == []


@as_root
def test_folders_that_were_open_beforehand_give_nothing_away(shared):
    for name in ["case", "cache", "cache/culprit"]:
        (shared.folder / name).mkdir(0o755)
    (public := shared.folder / "public").touch(0o644)
    assert leave_everything(shared).arrays
    assert tries("open", *(path for path in shared.folder.rglob("*") if path.is_file())) == [f"opened {public}"]


def test_a_replay_makes_no_file(workspace):
    case = saved_case.copy(workspace.folder)
    with saved_case.editing(saved_case.only(case, "replay/*.json")) as recipe:
        recipe["trials"][0]["symbol"] = "spin"
    spin = ".version 8.0\n.target sm_80\n.address_size 64\n.entry spin() { again: nanosleep.u32 1000000; bra again; }"
    saved_case.only(case, "replay/*.ptx").write_text(spin)
    before = set(workspace.folder.rglob("*"))
    env = {name: str(value) for name, value in workspace.environment.items()}
    with workspace.culprit.start("replay", "case", "--device", "sim", env=env) as replay:
        until(lambda: any(words[1:2] == ["replay-program"] for words in workspace.processes().values()))
        made = {*workspace.folder.rglob("*"), *workspace.temporary.iterdir()} - before
        replay.kill()
    assert made == set()
    workspace.assert_tidy()


@contextlib.contextmanager
def running(shared):
    """Gives the supervisor's and the program's process ids, and the names of the two sockets."""
    script = 'echo $$ $CULPRIT_SOCKET $CULPRIT_TEST_RUNNER_SOCKET; exec "$0" stuck'
    with shared.start_run("sh", "-c", script, build("inspection.cu", *DEBUG)) as process:
        try:
            program, *sockets = process.stdout.readline().split()
            read_until(process.stdout, "waiting")
            yield [process.pid, program], sockets
        finally:
            process.terminate()
            process.communicate(timeout=TIMEOUT)


@as_root
def test_a_running_supervisor_and_its_journal(shared):
    with running(shared) as (processes, (supervisor, test_runner)):
        assert tries("connect", supervisor, test_runner) == ["closed", "closed"]
        assert "findings" in tries("connect", test_runner, user=0)[0]
        files = [f"/proc/{pid}/{name}" for pid in processes for name in ["mem", "environ", "fd", "map_files"]]
        files += [f"/proc/{pid}/fd/{number}" for pid in processes for number in range(3, 40)]
        assert tries("open", *files) == []
        maps = Path(f"/proc/{processes[1]}/maps").read_text().splitlines()
        named = [line for line in maps if line.split()[1].endswith("s") and "culprit" in line and "/memfd:" not in line]
        assert any("/memfd:culprit-journal" in line for line in maps) and named == []
    assert "journal" not in (shared.folder / "case/report.json").read_text()


@contextlib.contextmanager
def impostor(user=NOBODY):
    name = f"culprit-test-{uuid.uuid4()}"
    with subprocess.Popen(command("listen", name, user=user), stdout=subprocess.PIPE, text=True) as process:
        try:
            read_until(process.stdout, "listening")
            yield name, process
        finally:
            process.kill()


@as_root
def test_a_program_gives_its_journal_to_no_other_users_socket(shared):
    with impostor() as (name, process):
        assert shared.run("env", f"CULPRIT_SOCKET={name}", build("inspection.cu", *DEBUG), "steps").status == 0
        assert process.communicate(timeout=TIMEOUT)[0] == ""


@as_root
@pytest.mark.parametrize(("user", "believed"), [(NOBODY, []), (0, ["forged"])])
def test_pytest_believes_no_other_users_socket(user, believed):
    with impostor(user) as (name, _):
        assert Reporter(name).findings("a test") == believed


def libraries(shared, cache="cache"):
    """The folder that the program loads the interposer from."""
    result = shared("run", "--device", "sim", "--", "sh", "-c", "echo $CULPRIT_LIBRARY", env=places(shared, cache))
    assert (result.status, "other users" in result.stderr) == (0, False)
    return Path(result.stdout.strip()).parent


def fallback(shared):
    return shared.folder / f"culprit-cache-{os.geteuid()}"


@pytest.mark.parametrize("loose", ["cache", "cache/culprit"])
def test_a_cache_that_others_can_write_to_is_passed_over(shared, loose):
    (shared.folder / "cache/culprit").mkdir(0o700, parents=True)
    (shared.folder / "cache").chmod(0o700)
    assert libraries(shared).parent == shared.folder / "cache/culprit"
    (shared.folder / loose).chmod(0o777)
    assert libraries(shared).parent == fallback(shared)


@as_root
@pytest.mark.parametrize("how", ["above", "itself", "link", "inside"])
def test_a_cache_that_was_planted_is_passed_over(shared, how):
    cache = shared.folder / "cache"
    if how == "above":
        planted = plant(cache, 0o755)
    elif how == "itself":
        cache.mkdir(0o1777)
        planted = plant(cache / "culprit", 0o755)
    elif how == "link":
        (planted := shared.folder / "ours").mkdir(0o700)
        cache.symlink_to(planted)
        os.lchown(cache, NOBODY, NOBODY)
    else:
        shutil.rmtree(folder := libraries(shared))
        planted = plant(folder, 0o755)
    assert libraries(shared).parent == fallback(shared) and os.listdir(planted) == []


@as_root
@pytest.mark.parametrize("rank", [{}, {"RANK": "0", "WORLD_SIZE": "2"}], ids=["alone", "job"])
def test_a_case_folder_that_was_planted_is_passed_over(shared, rank):
    planted = plant(shared.folder / "case")
    result = shared.run(build("inspection.cu", *DEBUG), "writer", flags=["--no-replay"], env=rank)
    assert "case belongs to another user" in result.stderr and os.listdir(planted) == []
    assert list(shared.folder.glob("case-2/**/arrays/x.npy"))
