"""Disks that fill up, folders that are missing or unwritable, and several culprits in the same ones."""

import resource
import shutil
import xml.etree.ElementTree as ET

import pytest
from harness import read_until
from processes import until
from stress import VERBS, is_the_wild_store, needs_namespaces, needs_unnamed_files, program


def mounted(*mounts, then=""):
    """Options that give culprit disks of its own. Each is a folder and how to mount it."""
    script = "".join(f"mkdir -p {folder}; mount -t tmpfs -o {how} none {folder} || exit; " for folder, how in mounts)
    return {"before": [*needs_namespaces(), "sh", "-c", f'{script}"$@"; status=$?; {then or ":"}; exit $status', "sh"]}


@pytest.mark.parametrize("verb", VERBS)
def test_a_disk_that_the_program_fills_still_takes_the_report(workspace, verb):
    disk = workspace.folder.parent / "disk"
    options = mounted((disk, "size=4m"), then=f"cp -r {disk}/case .")
    # culprit has made the folder by the time that it takes a process on.
    script = '"$0" plain; cat /dev/zero > "$1" 2> /dev/null; exec "$0" steps 1 fault'
    result = workspace.run(verb, "sh", "-c", script, program(), disk / "ballast", out=disk / "case", **options)
    assert (result.status, result.finding["kernel"]["name"]) == (3 if verb == "run" else 1, "wild")
    assert "exit" in result.report and all("disk" in array["why"] for array in result.report["unsaved"])
    workspace.assert_tidy()


@pytest.mark.parametrize("how", ["size=4k", "size=16k", "size=1m", "size=20m", "nr_inodes=3", "nr_inodes=5"])
def test_whatever_room_the_disk_has_the_case_opens(workspace, how):
    disk = workspace.folder.parent / "disk"
    options = mounted((disk, how), then=f"cp -r {disk}/* . 2> /dev/null")
    flags = ["--save-at", "add:2"]
    result = workspace.run("run", program(), "steps", 3, "fault", flags=flags, out=disk / "case", **options)
    assert (result.status, result.stdout.split()[-1], "`wild`" in result.stderr) == (3, "failed", True)
    for case in workspace.temporary.iterdir():
        case.rename(workspace.folder / case.name)
    assert any(
        finding["kernel"]["name"] == "wild" for report in workspace.assert_tidy() for finding in report["findings"]
    )


def test_a_case_folder_that_the_program_deletes_is_made_again(workspace):
    script = 'while [ ! -e case/report.json ]; do sleep 0.01; done; rm -r case; exec "$0" plain fault'
    result = workspace.run("run", "sh", "-c", script, program())
    assert (is_the_wild_store(result.finding), result.arrays["x"][1]) == (True, 7)
    workspace.assert_tidy()


def test_a_file_size_limit_on_culprit_costs_only_the_larger_arrays(workspace):
    # The program gets its own limit back, since the simulator's memory is a file.
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))}
    workspace.run("run", "true", out=None)
    result = workspace.run("run", "sh", "-c", 'ulimit -S -f unlimited; exec "$0" steps 1 fault', program(), **limit)
    assert (result.status, result.finding["kernel"]["name"], list(result.arrays)) == (3, "wild", ["x"])
    assert "too large" in result.report["unsaved"][0]["why"]
    workspace.assert_tidy()


@pytest.mark.parametrize("home", ["unset", "missing", "a file", "ro", "noexec", "size=64k"])
def test_without_a_usable_home_the_libraries_go_to_the_temporary_folder(workspace, home):
    path = workspace.folder.parent / "home"
    if home == "a file":
        path.touch()
    options = mounted((path, home)) if home in ["ro", "noexec", "size=64k"] else {}
    env = {"HOME": None if home == "unset" else path, "XDG_CACHE_HOME": None}
    result = workspace.run("check", program(), "plain", "fault", env=env, **options)
    assert (result.status, is_the_wild_store(result.finding), result.report["unchecked"]) == (1, True, [])
    (cache,) = workspace.temporary.iterdir()
    assert cache.name.startswith("culprit-cache-")
    # A real driver makes a home for its own cache.
    assert home != "missing" or workspace.culprit.device == "gpu" or not path.exists()
    shutil.rmtree(cache)


@pytest.mark.parametrize("temporary", ["missing", "ro"])
def test_a_fault_is_replayed_without_a_temporary_folder(workspace, temporary):
    path = workspace.folder.parent / "nowhere"
    options = mounted((path, "ro")) if temporary == "ro" else {}
    result = workspace.run("run", program(), "plain", "fault", env={"TMPDIR": path}, **options)
    assert (result.finding["evidence"], temporary == "ro" or not path.exists()) == ("replayed", True)


@pytest.mark.sim
def test_with_nowhere_to_put_the_libraries_the_simulator_says_what_to_set(workspace):
    env = {"HOME": None, "XDG_CACHE_HOME": None}
    options = mounted(*[(folder, "noexec") for folder in [workspace.temporary, "/var/tmp", "/dev/shm"]])
    result = workspace.run("run", "true", env=env, **options)
    assert (result.status, "noexec" in result.stderr, "XDG_CACHE_HOME" in result.stderr) == (125, True, True)


@pytest.mark.parametrize("where", ["one host", "containers"])
def test_culprits_that_start_together_share_a_new_cache_and_one_out(workspace, where):
    cache, results = workspace.folder.parent / "cache", workspace.folder.parent / "results"
    # Each is then process 1 on a host of the same name.
    before = needs_namespaces("--pid", "--kill-child", "--mount-proc") if where == "containers" else []
    gate = ["sh", "-c", 'echo ready; read _; exec "$@"', "sh"]
    options = {"before": [*before, *gate], "env": {"XDG_CACHE_HOME": cache}, "flags": ["--junit", f"{results}/"]}
    kinds = [(verb, out) for verb in VERBS for out in ["case", None]] * 2
    runs = [workspace.start(verb, program(), "plain", "fault", out=out, **options) for verb, out in kinds]
    for process in runs:
        read_until(process.stdout, "ready")
    for process in runs:
        print(file=process.stdin, flush=True)
    assert [workspace.finish(process, stdin=None).status for process in runs] == [3, 3, 1, 1] * 2
    contents = [(len(each["findings"]), len(each["arrays"]), each["unchecked"]) for each in workspace.assert_tidy()]
    assert contents == [(1, 1, [])] * 8
    assert [ET.parse(file).getroot().get("failures") for file in results.iterdir()] == ["1"] * 8
    assert [file for file in cache.rglob("*") if file.name.startswith(".") or file.suffix == ".partial"] == []
    shutil.rmtree(cache)


def test_a_cache_survives_a_kill_while_it_is_filled(workspace):
    needs_unnamed_files(workspace.folder)
    cache = workspace.folder.parent / "cache"
    process = workspace.start("run", "true", out=None, env={"XDG_CACHE_HOME": cache})
    until(lambda: list(cache.glob("culprit/*")))
    process.kill()
    workspace.finish(process)
    assert workspace.run("check", program(), "plain", env={"XDG_CACHE_HOME": cache}).stdout == "7\ndone\n"
    assert [file for file in cache.rglob("*") if file.name.startswith(".") or file.suffix == ".partial"] == []
    shutil.rmtree(cache)
