"""Jobs of many processes."""

import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import BINARY, DEBUG, PROGRAMS, TIMEOUT, build, marked, place

MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n"]
# Shared memory alone carries the ranks' messages, and a rank that waits gives up its core.
MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@pytest.fixture(autouse=True)
def needs_mpi(request, culprit):
    """`scripts/setup` installs it, but a machine with a GPU keeps its own tools and may have no network."""
    if "mpi" in request.node.name and culprit.device == "gpu" and not shutil.which("mpicc"):
        pytest.skip("Open MPI is not installed")


@functools.cache
def mpi_job():
    def folders(kind):
        return subprocess.check_output(["mpicc", f"--showme:{kind}"], text=True).split()

    libraries = [flag for path in folders("libdirs") for flag in (f"-L{path}", f"-Xlinker=-rpath={path}")]
    return build("mpi_job.cu", *DEBUG, *[f"-I{path}" for path in folders("incdirs")], *libraries, "-lmpi")


def mpirun(culprit, ranks, *arguments, flags=("--out", "case")):
    each = [BINARY, "run", "--device", culprit.device, *flags, "--", mpi_job(), *arguments]
    command = list(map(str, [*MPIRUN, ranks, *each]))
    return subprocess.run(command, cwd=culprit.folder, env={**os.environ, **MPI}, timeout=TIMEOUT).returncode


def shown(culprit, case="case"):
    return json.loads(culprit("show", case, "--format", "json").stdout)


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def names(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_mpi_one_faulty_rank_of_eight_is_the_one_root_cause(culprit):
    assert mpirun(culprit, 8, 5, "fault") != 0
    assert names(culprit.folder) == ["case"] and names(culprit.folder / "case") == [f"rank-{n}" for n in range(8)]
    report = shown(culprit)
    (cause,) = errors(report)
    assert (cause["process"]["rank"], place(cause["location"])) == (5, marked("mpi_job.cu", "scatter"))
    # mpirun kills a rank a second after telling it to stop, whether or not it has had time to write that down.
    own = [json.loads((culprit.folder / f"case/rank-{rank}/report.json").read_text()) for rank in range(8)]
    ended = [rank for rank in range(8) if rank != 5 and (own[rank]["rank"].get("stopped") or "exit" in own[rank])]
    assert sorted(echo["process"]["rank"] for echo in cause["echoes"]) == ended != []
    (index,) = [array for array in report["arrays"] if array["name"] == "index"]
    assert np.load(culprit.folder / "case" / index["file"])[7] == 1 << 26
    text = culprit("show", "case").stdout
    assert text.startswith("error[") and text.count("error[") == 1 and "(rank 5)" in text


def test_mpi_a_second_job_is_not_mixed_with_the_first(culprit):
    assert mpirun(culprit, 2, 1, "fault") != 0
    assert mpirun(culprit, 3) == 0
    assert culprit.run("true").status == 0
    assert [names(culprit.folder / case) for case in ["case", "case-2", "case-3"]] == [
        ["rank-0", "rank-1"],
        ["rank-0", "rank-1", "rank-2"],
        ["report.json"],
    ]
    assert (shown(culprit, "case-2")["findings"], shown(culprit, "case-2")["unchecked"]) == ([], [])


def test_mpi_a_rank_that_fails_with_no_cuda_error_is_named(culprit):
    assert mpirun(culprit, 3, 2, "quit") != 0
    report = shown(culprit)
    assert errors(report) == []
    assert [gap for gap in report["unchecked"] if "rank 2" in gap["what"] and "status 3" in gap["what"]]


@pytest.mark.sim
def test_mpi_a_rank_that_hangs_is_the_cause(culprit):
    assert mpirun(culprit, 3, 1, "hang", flags=["--out", "case", "--hang-after", "3s"]) != 0
    (cause,) = errors(shown(culprit))
    assert (cause["kind"], cause["kernel"]["name"], cause["process"]["rank"]) == ("hang", "await", 1)


def test_mpi_without_out_the_faulty_rank_leaves_a_case(culprit):
    assert mpirun(culprit, 3, 1, "fault", flags=[]) != 0
    (case,) = names(culprit.folder)
    assert errors(shown(culprit, case))[0]["process"]["rank"] == 1


def test_mpi_a_launcher_under_one_culprit(culprit):
    result = culprit.run(*MPIRUN, 4, mpi_job(), 2, "fault", env=MPI)
    (cause,) = errors(result.report)
    assert (result.status != 0, cause["process"]["rank"], result.findings[0]) == (True, 2, cause)


def test_a_launcher_that_gives_its_jobs_no_name(culprit):
    for _ in range(2):
        for rank in "01":
            culprit.run("true", env={"PMI_RANK": rank, "PMI_SIZE": "2"})
    assert [names(culprit.folder / case) for case in names(culprit.folder)] == [["rank-0", "rank-1"]] * 2


def test_a_thousand_ranks_with_one_bug_and_some_damage(culprit):
    culprit.run(build("faults.cu", *DEBUG), "wild", env={"RANK": "0", "WORLD_SIZE": "1001"})
    report = json.loads((culprit.folder / "case/rank-0/report.json").read_text())
    for rank in range(1, 1000):
        report["rank"]["rank"] = report["findings"][0]["process"]["rank"] = rank
        report["findings"][0]["time"] += 0.001
        (culprit.folder / f"case/rank-{rank}").mkdir()
        (culprit.folder / f"case/rank-{rank}/report.json").write_text("{" if rank == 500 else json.dumps(report))
    text = culprit("show", "case").stdout
    assert text.count("error[") == 1 and "the same happened in ranks 1-499 and 501-999" in text
    assert "in rank 500: its report cannot be read" in text and "rank 1000: there is no report" in text
    assert len(text.splitlines()) < 60


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_the_faulty_worker_of_multiprocessing(culprit, method):
    result = culprit.run(sys.executable, PROGRAMS / "pool.py", method)
    pid, *statuses = map(int, result.stdout.split())
    assert (result.finding["kind"], result.finding["process"]["pid"], statuses) == ("null-pointer", pid, [0, 3, 0])


def test_workers_forked_after_cuda_started(culprit):
    result = culprit.run(sys.executable, PROGRAMS / "pool.py", "fork-late")
    assert {(finding["kind"], finding["severity"]) for finding in result.findings} == {("setup", "error")}
    assert "forked after CUDA was initialised" in result.stderr and "spawn" in result.stderr


def test_a_forked_child_is_told_where_its_parent_started_cuda(culprit):
    result = culprit.run(build("inspection.cu", *DEBUG), "fork")
    assert (result.status, place(result.finding["location"])) == (1, marked("inspection.cu", "in_child"))
    assert "forked" in result.finding["message"] and "had started CUDA" in result.words


def test_a_forked_child_that_only_tidies_up_is_no_finding(culprit):
    result = culprit.run(build("inspection.cu", *DEBUG), "fork-quietly")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
def test_torchrun_gives_one_root_cause(culprit):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    result = culprit.run(*torchrun, PROGRAMS / "frameworks" / "two_ranks.py")
    (cause,) = errors(result.report)
    assert (result.status != 0, cause["kind"], cause["process"]["rank"]) == (True, "device-assert", 1)
    assert result.holds(np.array([3, 100, 7], dtype=np.int64))
