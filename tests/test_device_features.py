"""The GPU's rarer features. Each program checks its own results, so on a GPU these tests confirm the simulator's."""

import pytest
from harness import DEBUG, build, marked, place

PROGRAMS = {
    "textures": ("--extended-lambda", "-Wno-deprecated-declarations"),
    "tensor_cores": ("-arch=sm_80",),
    "children": ("-rdc=true",),
    "conditions": (),
    "shared_event": (),
}


def program(name):
    return build(f"runtime/{name}.cu", *DEBUG, *PROGRAMS[name])


@pytest.mark.parametrize("command", [["run"], ["check", "--for", "all"]], ids=["run", "check"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_right_and_nothing_is_found(culprit, name, command):
    result = culprit(*command, "--device", culprit.device, "--out", "case", "--", program(name))
    is_checkable = command == ["run"] or name not in ("children", "conditions")
    assert (result.status, result.stdout, result.findings) == (0 if is_checkable else 125, "ok\n", [])


def test_a_copy_that_leaves_an_array_is_refused(culprit):
    result = culprit.run(program("textures"), "refusals")
    assert (result.stdout, result.finding["kind"]) == ("ok\n", "invalid-copy")


def test_a_replay_blames_nothing_on_a_texture_that_it_lacks(culprit):
    assert culprit.run(program("textures"), "a", "fault").finding["kind"] in ["out-of-bounds", "illegal-access"]
    replay = culprit("replay", "--device", "sim", "--error-exitcode", 3, "case")
    assert replay.status == 0 and "texture or surface, which could not be saved" in replay.stdout


def test_a_fault_is_blamed_on_the_child_that_made_it(culprit):
    finding = culprit.run(program("children"), "stray").finding
    assert place(finding["location"]) == marked("runtime/children.cu", "stray")
    # A real driver's dump fails, so the line comes from a replay of the parent's launch.
    assert finding["kernel"]["name"] in ["stray", *["careless"] * (culprit.device == "gpu")]


def test_a_kernel_is_checked_although_others_of_its_program_launch_kernels(culprit):
    result = culprit("check", "--device", culprit.device, "--out", "case", "--", program("children"), "by", "itself")
    assert (result.finding["kind"], result.finding["access"]["offset"]) == ("out-of-bounds", 20)


@pytest.mark.sim
def test_memory_that_a_limit_of_the_simulator_leaves_is_no_leak(culprit):
    result = culprit("check", "--for", "leak", "--device", "sim", "--out", "case", "--", build("runtime/arrays.cu"))
    assert (result.status, result.findings) == (125, [])
