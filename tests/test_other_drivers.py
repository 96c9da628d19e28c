"""Toolkits and drivers that are older or newer than the one that the other tests use."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, DEBUG, NVCC, PROGRAMS, ROOT, build, marked, place

pytestmark = pytest.mark.sim
KERNELS = "drivers/kernels.cu"
TABLE = set(
    re.findall(r"\bcu[A-Z]\w+", (ROOT / "crates/formats/cuda-abi/src/table.rs").read_text().split("macro_rules")[1])
)
# They write no memory and order no work, so culprit lets them by.
HARMLESS = re.compile(r"cu(Checkpoint|Coredump(Der|R)egister|DriverGet|GetError|GetExportTable|Logs)")
BY_DLSYM_OR_LOOK_UP = pytest.mark.parametrize("route", [[], ["lookup"]], ids=["dlsym", "lookup"])


def installed(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"scripts/setup could not install {what}")
    return Path(os.environ[variable])


@pytest.fixture
def newest():
    """The newest toolkit's folder."""
    return installed("CULPRIT_TEST_NEWEST_CUDA", "the newest toolkit")


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def exports(library):
    return set(re.findall(r" (cu[A-Z]\w+)$", output_of("nm", "-D", "--defined-only", library), re.M))


@functools.cache
def simulator():
    maps = output_of(BINARY, "run", "--device", "sim", "--", "printenv", "LD_LIBRARY_PATH", cwd=tempfile.gettempdir())
    (library,) = [file for folder in maps.strip().split(":") for file in Path(folder).glob("libculprit_simulator.so")]
    return library


def install(folder, source, *flags):
    """Makes `source` the machine's driver, and gives the environment for that."""
    (folder / "driver").mkdir()
    shutil.copy(build(source, "-shared", "-fPIC", *flags, compiler="gcc"), folder / "driver/libcuda.so.1")
    return {"LD_LIBRARY_PATH": str(folder / "driver")}


def install_loader(folder, source, inner, without="none"):
    own = set(re.findall(r"^int (cu\w+)", (PROGRAMS / source).read_text(), re.M))
    jumps = "".join(f"JUMP({name})\n" for name in sorted(exports(inner) - own) if not re.fullmatch(without, name))
    listing = ROOT / "target/test-programs" / f"jumps-{hashlib.sha256(jumps.encode()).hexdigest()[:16]}.h"
    listing.parent.mkdir(parents=True, exist_ok=True)
    (folder / "jumps.h").write_text(jumps)
    os.replace(shutil.copy(folder / "jumps.h", f"{listing}.{os.getpid()}"), listing)
    return install(folder, source, f'-DINNER="{inner}"', f'-DJUMPS="{listing}"', "-Wl,-Bsymbolic", "-ldl")


@pytest.fixture
def run_client(culprit):
    """Runs a scenario of `client.c` on `other_driver.c`."""

    def run_client(*scenario, flags=(), verb="check", without="none", nvcc=NVCC, **variables):
        run_client.env = install_loader(culprit.folder, "drivers/other_driver.c", simulator(), without) | variables
        image = build(KERNELS, "-fatbin", "-arch=sm_80", "-lineinfo", compiler=nvcc)
        client = build("drivers/client.c", "-g", "-ldl", compiler="gcc")
        return culprit(
            verb, "--device", "gpu", "--out", "case", *flags, "--", client, image, *scenario, env=run_client.env
        )

    return run_client


def gaps(result):
    return "\n".join(f"{gap['what']}: {gap['why']}" for gap in result.report["unchecked"])


def assert_found(result, kind):
    assert (result.stdout, result.finding["kind"]) == ("", kind)
    assert place(result.finding["location"]) == marked(KERNELS, "bump")


@BY_DLSYM_OR_LOOK_UP
def test_a_driver_behind_a_loader_is_recorded(run_client, route):
    assert_found(run_client("overrun", *route), "out-of-bounds")


def test_ptx_that_is_newer_than_the_driver_is_checked(run_client):
    assert_found(run_client("overrun", NEWEST_PTX="8.2"), "out-of-bounds")


def test_ptx_that_is_newer_than_the_driver_is_replayed(culprit, run_client):
    assert run_client("wild", verb="run", NEWEST_PTX="8.2").findings
    replayed = culprit("replay", "--device", "gpu", "case", env=run_client.env)
    assert "{}:{}".format(*marked(KERNELS, "bump")) in replayed.stdout + replayed.stderr


def test_the_newest_toolkits_instrumented_kernels_suit_an_older_compiler(run_client, newest):
    ptxas = str(Path(shutil.which(NVCC)).with_name("ptxas"))
    result = run_client("short-copy", flags=["--for", "init,nan,race,sync"], nvcc=newest / "bin/nvcc", PTXAS=ptxas)
    assert_found(result, "uninitialized-read")


@BY_DLSYM_OR_LOOK_UP
@pytest.mark.parametrize("scenario, check", [("copy", "init"), ("callback", "race"), ("managed-callback", "managed")])
def test_the_newest_calls_are_followed(run_client, scenario, check, route):
    result = run_client(scenario, *route, flags=["--for", check])
    assert (result.status, result.stdout, result.findings, gaps(result)) == (0, "", [], "")


@pytest.mark.parametrize("verb", ["run", "check"])
@pytest.mark.parametrize("scenario", ["recapture", "unknown-capture"])
def test_nothing_of_culprits_is_captured(run_client, scenario, verb):
    assert run_client(scenario, verb=verb).stdout == "40 nodes\n"


@pytest.mark.parametrize("scenario", ["host-pool", "managed-pool"])
def test_the_host_writes_some_pools_memory(run_client, scenario):
    result = run_client(scenario, flags=["--for", "init"])
    assert (result.status, result.stdout, result.findings) == (0, "", [])


@pytest.mark.parametrize("scenario", ["short-copy", "device-pool", "unknown-query"])
def test_unwritten_memory_is_still_found(run_client, scenario):
    result = run_client(scenario, flags=["--for", "init"])
    assert_found(result, "uninitialized-read")
    assert gaps(result) == ""


@pytest.mark.parametrize("scenario", ["shared-mode", "shared-launch"])
def test_a_shared_memory_mode_holds_for_the_instrumented_kernel(run_client, scenario):
    assert_found(run_client(scenario), "out-of-bounds")


@pytest.mark.parametrize("flags", [[], ["--for", "init,race"]])
def test_too_much_shared_memory_is_still_refused(run_client, flags):
    result = run_client("shared-refused", flags=flags)
    assert (result.stdout, result.finding["kind"], gaps(result)) == ("cuLaunchKernel: 1\n", "invalid-launch", "")


def test_a_librarys_kernel_keeps_its_name_on_a_driver_that_cannot_tell(run_client):
    result = run_client("library", without="cu(Func|Kernel)Get(Name|ParamInfo)|cuKernelGetLibrary")
    assert_found(result, "out-of-bounds")
    assert "`bump`" in result.finding["message"]


@pytest.mark.parametrize(
    "scenario, check, call",
    [
        ("unknown-fill", "init", "cuMemZeroAsync"),
        ("unknown-fill lookup", "init", "cuMemZeroAsync"),
        ("unknown-variant", "init", "cuMemsetD8Async"),
        ("unknown-variant lookup", "init", "cuMemsetD8Async"),
        ("unknown-wait", "race", "cuStreamDrain"),
        ("unknown-wait lookup", "race", "cuStreamDrain"),
        ("unknown-managed", "managed", "cuStreamDrain"),
        ("unknown-free", "leak", "cuMemFreeSoon"),
        ("unknown-launch", "init", "cuLaunchLine"),
    ],
)
def test_an_unknown_call_makes_a_gap_and_no_finding(run_client, scenario, check, call):
    result = run_client(*scenario.split(), flags=["--for", check])
    assert (result.stdout, result.findings) == ("", [])
    assert any(call in gap["what"] for gap in result.report["unchecked"])
    assert ("1 of 2 launches" in result.stderr) == (scenario == "unknown-launch")


@pytest.mark.parametrize("verb", ["run", "check"])
def test_an_unknown_call_gets_all_its_arguments(run_client, verb):
    result = run_client("unknown-arguments", verb=verb)
    assert (result.stdout, "cuSumAll" in result.stderr) == ("153.875\n", True)


def test_an_unknown_launchs_fault_is_not_blamed_on_the_launch_before(run_client):
    result = run_client("unknown-fault", verb="run", flags=["--no-core-dump"])
    assert "cuLaunchLine" in gaps(result) and "`bump`" not in result.finding["message"]


def test_giving_up_on_every_buffer_is_reported(run_client):
    result = run_client("batch", flags=["--for", "init"])
    assert (result.stdout, result.findings) == ("", []) and "`cuMemcpyBatchAsync`" in gaps(result)


def test_bounds_are_checked_after_an_unknown_call(run_client):
    assert_found(run_client("unknown-overrun"), "out-of-bounds")


@pytest.mark.parametrize("scenario", ["table-copy", "table-kernel", "table-pinned", "table-graph"])
def test_an_unchecked_kernel_may_write_through_a_table(run_client, scenario):
    result = run_client(scenario, flags=["--for", "init", "--skip-kernel", "fill_rows"])
    assert (result.stdout, result.findings) == ("", [])
    assert "through pointers that it loads" in gaps(result)


def test_a_buffer_that_is_in_no_table_stays_tracked(run_client):
    assert_found(
        run_client("table-and-bug", flags=["--for", "init", "--skip-kernel", "fill_rows"]), "uninitialized-read"
    )


def test_shared_memory_may_be_zeroed_in_bulk(culprit):
    program = build("drivers/zeroed.cu", *DEBUG, "-gencode", "arch=compute_100,code=compute_100")
    result = culprit("check", "--device", "sim", "--out", "case", "--for", "init", "--", program)
    assert (result.stdout, result.findings) == ("2\n", []) and "checked 1 launch" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--compress-mode=speed"], ["-rdc=true"]])
def test_a_concatenated_fatbin_is_read(culprit, newest, flags):
    targets = [f"-gencode=arch=compute_{sm},code=[sm_{sm},compute_{sm}]" for sm in [80, 90, 100]]
    program = build("drivers/overrun.cu", *DEBUG, "--concat", *targets, *flags, compiler=newest / "bin/nvcc")
    result = culprit("check", "--device", "sim", "--out", "case", "--", program)
    assert place(result.finding["location"]) == marked("drivers/overrun.cu", "overrun")
    examined = culprit("doctor", "--error-exitcode", 7, program, env=install(culprit.folder, "mock_driver.c"))
    assert examined.status == 0 and "machine code for sm_80, sm_90, sm_100" in examined.stdout
    assert re.search(r"check +yes", examined.stdout)


def test_the_toolkits_stub_is_named(culprit):
    result = culprit("run", "--device", "gpu", "--", "true", env=install(culprit.folder, "drivers/stub.c"))
    assert result.status != 0 and "is the toolkit's stub" in result.stderr


def test_the_table_has_every_call_of_the_newest_header(newest):
    declared = set()
    for flags in [[], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"], ["-D__CUDA_API_VERSION_INTERNAL"]]:
        header = output_of("gcc", "-E", "-P", *flags, newest / "include/cuda.h")
        declared |= set(re.findall(r"^ *CUresult\s+(cu\w+)\s*\(", header, re.M))
    assert len(declared) > 600 and {name for name in declared - TABLE if not HARMLESS.match(name)} == set()


def test_the_variants_have_the_newest_headers_versions(newest):
    source = (ROOT / "crates/formats/cuda-abi/src/variants.rs").read_text()
    version = re.search(r"#define CUDA_VERSION (\d+)", (newest / "include/cuda.h").read_text())[1]
    assert f"NEWEST_KNOWN: u32 = {version};" in source
    listed = {name: int(since) for since, names in re.findall(r'\((\d+), "(.*)"\),', source) for name in names.split()}
    for name, versions in versions_of(newest).items():
        ours = {listed.get(symbol, 3020) for symbol in TABLE if re.fullmatch(rf"{name}_v\d", symbol)}
        assert ours == set(versions[1:]), name


def versions_of(toolkit):
    """The versions in which each call changed, from its first."""
    versions = {}
    for name, version in re.findall(r"\*PFN_(cu\w+?)_v(\d+)\)", (toolkit / "include/cudaTypedefs.h").read_text()):
        versions[name] = sorted({*versions.get(name, []), int(version)})
    return versions


def without_device_files(folder):
    """The start of a command. Loaded as root, NVIDIA's driver makes device files, which then pass for a GPU."""
    if os.geteuid() != 0:
        return []
    (folder / "dev").mkdir()
    script = 'mount --rbind /dev dev && mount -t tmpfs none /dev && ln -s "$PWD"/dev/* /dev && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*command, "true"], cwd=folder).returncode != 0:
        pytest.skip("root may load NVIDIA's driver only in a mount namespace, and cannot make one here")
    return command


@pytest.mark.parametrize("behind_loader", [False, True])
@pytest.mark.parametrize("cuda", ["12.9.1", "13.2.0"])
def test_a_real_drivers_look_ups_get_the_same_variants(culprit, newest, cuda, behind_loader):
    real = installed("CULPRIT_TEST_LIBCUDAS", "NVIDIA's drivers, which takes micromamba") / cuda / "cuda-compat"
    folder, before = culprit.folder, without_device_files(culprit.folder)
    questions = [
        f"{name} {version} {flags}"
        for name, versions in versions_of(newest).items()
        for version in sorted({*versions, *(version - 1 for version in versions), 11080, 12040, 12090, 13020})
        for flags in [0, 1, 2]
    ]
    (folder / "questions").write_text("\n".join(questions))
    look_up = [build("drivers/look_up.c", "-ldl", compiler="gcc"), "questions"]
    env = {"LD_LIBRARY_PATH": str(real)}
    plain = output_of(*before, *look_up, cwd=folder, env=os.environ | env).splitlines()
    if behind_loader:
        env = install_loader(folder, "drivers/loader.c", real / "libcuda.so.1")
    under = output_of(*before, BINARY, "run", "--device", "gpu", "--", *look_up, cwd=folder, env=os.environ | env)
    wrapped = set()
    for question, (symbol, _), (ours, library) in zip(
        questions, (line.split(" ", 1) for line in plain), (line.split(" ", 1) for line in under.splitlines())
    ):
        is_wrapped = library != "-" and not library.startswith(str(real)) and "libcuda.so" in Path(library).name
        assert (ours, is_wrapped) == (symbol, symbol != "-" and not HARMLESS.match(symbol)), question
        wrapped.add(ours)
    assert len(wrapped) > 500
