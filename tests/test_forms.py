"""The forms of an instrumented kernel, how they are compiled, and the tests that they leave out."""

import random
import re

import numpy as np
import pytest
from harness import DEBUG, PROGRAMS, build, marked, place
from test_check import check
from test_other_drivers import installed

HOT = "memory/hot.cu"
FLAGS = (*DEBUG, "-arch=sm_90")


@pytest.fixture(params=["12.9.1", "13.2.0"])
def compiling(request, culprit):
    """An environment with an empty cache, in which kernels are compiled as on a GPU."""
    environment = {"XDG_CACHE_HOME": str(culprit.folder / "cache"), "CULPRIT_LOG": "debug"}
    if culprit.device == "sim":
        drivers = installed("CULPRIT_TEST_LIBCUDAS", "NVIDIA's drivers, which takes micromamba")
        environment["CULPRIT_TEST_COMPILER"] = str(
            drivers / request.param / "cuda-compat/libnvidia-ptxjitcompiler.so.1"
        )
    return environment


def machine_code(culprit):
    """The cache's files that hold the kernels of this name."""
    files = [file.read_bytes() for file in culprit.folder.glob("cache/culprit/kernels/*") if not file.suffix]
    return lambda name: sum(b"\x7fELF" in file[:32] and name.encode() in file for file in files)


def run_until_tuned(culprit, environment, *more):
    arguments = ["--device", culprit.device, "--out", "case", "--", build(HOT, *FLAGS), "until", "enough", *more]
    process = culprit.start("check", *arguments, env=environment)
    said = next((line for line in process.stderr if "smooth" in line and "has been tuned" in line), None)
    (culprit.folder / "enough").touch()
    result = culprit.finish(process)
    assert said
    return result


def test_a_hot_kernel_is_tuned_and_still_finds_everything(culprit, compiling):
    result = run_until_tuned(culprit, compiling, "spill")
    assert [place(it["location"]) for it in result.findings] == [marked(HOT, "smooth"), marked(HOT, "row")]
    assert result.stdout == "39\n"


def test_a_later_run_starts_tuned(culprit, compiling):
    run_until_tuned(culprit, compiling)
    result = culprit("check", "--device", culprit.device, "--", build(HOT, *FLAGS), "blocked", env=compiling)
    assert (result.status, result.stdout, re.findall(r"smooth.*Tuned", result.stderr)) == (0, "39\n", [])


def test_tuning_never_waits_for_a_kernel_that_waits_for_the_host(culprit, compiling):
    result = check(culprit, build(HOT, *FLAGS), "blocked", env=compiling)
    assert (result.status, result.stdout, "has been tuned" in result.stderr) == (0, "39\n", False)


def test_a_rebuild_compiles_only_the_kernel_that_has_changed(culprit, compiling):
    source = culprit.folder / "moved.cu"
    source.write_text(f"#define STEP 2\n{(PROGRAMS / HOT).read_text()}")
    for program in [build(HOT, *FLAGS), build(source, *FLAGS)]:
        assert culprit("check", "--device", culprit.device, "--", program, "once", env=compiling).stdout == "39\n"
    assert list(map(machine_code(culprit), ["advance", "smooth"])) == [2, 1]


def test_a_crash_of_the_compiler_leaves_the_program_running(culprit):
    compiler = build("drivers/crashing_compiler.c", "-shared", "-fPIC", compiler="cc")
    result = check(culprit, build(HOT, *FLAGS), "once", env={"CULPRIT_TEST_COMPILER": str(compiler)})
    assert (result.status, result.stdout, "the driver's compiler crashed on it" in result.stderr) == (125, "39\n", True)


def test_a_block_of_another_size_is_not_covered_by_the_first_ones_proofs(culprit):
    assert place(check(culprit, build(HOT, *FLAGS), "shapes").finding["location"]) == marked(HOT, "row")


def test_a_buffer_counts_as_written_only_if_its_last_element_is(culprit):
    finding = check(culprit, build(HOT, *FLAGS), "partly-written", flags=["--for", "init"]).finding
    assert (finding["kind"], place(finding["location"])) == ("uninitialized-read", marked(HOT, "read"))
    assert (
        culprit("check", "--device", culprit.device, "--for", "init", "--", build(HOT, *FLAGS), "written").status == 0
    )


def test_a_finding_that_is_well_known_is_no_longer_counted(culprit):
    result = check(culprit, build(HOT, *FLAGS), "repeats", flags=["--for", "sync"])
    assert 1 << 16 < result.finding["count"] <= 160_000 and "this happened at least" in result.stderr


def wrap(values):
    return values.astype(np.int64).astype(np.int32).astype(np.int64)


def unsigned(values):
    return values % (1 << 32)


OPERATIONS = {
    "({a} + {b})": lambda a, b, k: a + b,
    "({a} - {b})": lambda a, b, k: a - b,
    "({a} * {k})": lambda a, b, k: a * k,
    "({a} & {b})": lambda a, b, k: a & b,
    "({a} | {b})": lambda a, b, k: a | b,
    "({a} ^ {b})": lambda a, b, k: a ^ b,
    "({a} >> {k} % 5)": lambda a, b, k: a >> k % 5,
    "int(unsigned({a}) >> (31 - {k} % 8))": lambda a, b, k: unsigned(a) >> (31 - k % 8),
    "({a} / {k})": lambda a, b, k: np.sign(a) * (abs(a) // k),
    "({a} % {k})": lambda a, b, k: np.fmod(a, k),
    "int(unsigned({a}) % {k})": lambda a, b, k: unsigned(a) % k,
    "min({a}, {b})": lambda a, b, k: np.minimum(a, b),
    "max({a}, {b})": lambda a, b, k: np.maximum(a, b),
    "int(min(unsigned({a}), {k}u))": lambda a, b, k: np.minimum(unsigned(a), k),
    "int((signed char){a})": lambda a, b, k: a.astype(np.int8),
    "({a} < {k} ? {b} : {k})": lambda a, b, k: np.where(a < k, b, k),
}
GUARDS = {
    "{a} < {b}": lambda a, b: a < b,
    "{a} >= {b}": lambda a, b: a >= b,
    "{a} != {b}": lambda a, b: a != b,
    "unsigned({a}) <= unsigned({b})": lambda a, b: unsigned(a) <= unsigned(b),
    "{a} > 2 && {b} < 30": lambda a, b: (a > 2) & (b < 30),
    "{a} < 3 || {b} > 9": lambda a, b: (a < 3) | (b > 9),
}
# Each is a loop's head, and the values of its `j`.
LOOPS = {
    "int j = 0; j < 7; j++": range(7),
    "int j = 9; j > 0; j -= 2": range(9, 0, -2),
    "int j = blockDim.x / 2; j > 0; j /= 2": [20, 10, 5, 2, 1],
    "int j = 1; j != 32; j *= 2": [1, 2, 4, 8, 16],
}


def expression(chance, depth, leaves):
    if depth == 0:
        number = chance.randrange(-3, 40)
        return chance.choice([*leaves.items(), (f"({number})", np.full_like(leaves["t"], number))])
    (a, first), (b, second) = (expression(chance, chance.randrange(depth), leaves) for _ in range(2))
    (text, apply), k = chance.choice(list(OPERATIONS.items())), chance.randrange(1, 34)
    return text.format(a=a, b=b, k=k), wrap(apply(first, second, k))


def overflowing_kernel(chance, number):
    """One whose index leaves its array by just one element, at one end."""
    while True:
        head, rounds = chance.choice(list(LOOPS.items()))
        leaves = dict(zip("tj", np.meshgrid(np.arange(40), np.array(rounds))))
        (index, values), (a, first), (b, second) = (expression(chance, depth, leaves) for depth in [3, 1, 0])
        guard, holds = chance.choice(list(GUARDS.items()))
        reached = values[holds(first, second)]
        if reached.size and 0 < np.ptp(reached) < 8000:
            shift = -reached.min() - chance.randrange(2)
            return f"""__global__ void kernel{number}(int* out) {{
                __shared__ int array[{np.ptp(reached)}];
                const int t = threadIdx.x;
                #pragma unroll 1
                for ({head}) if ({guard.format(a=a, b=b)}) ((volatile int*)array)[{index} + {shift}] = j;
            }}\n"""


def test_no_access_that_leaves_its_shared_array_is_proven_safe(culprit):
    chance, count = random.Random(18), 160
    kernels = "".join(overflowing_kernel(chance, number) for number in range(count))
    launches = "".join(f"kernel{number}<<<1, 40>>>(nullptr);" for number in range(count))
    (culprit.folder / "edges.cu").write_text(f"{kernels}int main() {{ {launches} cudaDeviceSynchronize(); }}")
    findings = check(culprit, build(culprit.folder / "edges.cu", *FLAGS)).findings
    assert {finding["kernel"]["name"] for finding in findings} == {f"kernel{number}" for number in range(count)}
