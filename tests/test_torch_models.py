"""Findings in PyTorch's terms: the operator, the module, the call, the forward line and the tensors' own names."""

import os

import pytest
from frameworks import FOLDER, PYTHON, check, mock_kernels, need
from harness import marked, place

MODELS = FOLDER / "torch_models.py"
SMALL_INDEX = "indexSelectSmallIndex", "srcIndex < srcSelectDimSize"
GPU = pytest.mark.gpu
# The oldest and the newest that culprit knows, where they are installed.
OTHERS = ["oldest", "newest"]


@pytest.fixture(autouse=True)
def has_torch():
    need("torch")


def python_of(version):
    if version not in OTHERS:
        return PYTHON
    if "CULPRIT_TEST_TORCHES" not in os.environ:
        pytest.skip("CULPRIT_TEST_TORCHES names no other versions of PyTorch")
    return os.environ["CULPRIT_TEST_TORCHES"].split(":")[OTHERS.index(version)]


def run(culprit, scenario, *arguments, checks=None, fails=(), version=None, variables=()):
    program = python_of(version), MODELS, scenario, *arguments
    environment = {**mock_kernels(culprit, *fails), **dict(variables)}
    if checks is None:
        return culprit.run(*program, env=environment)
    return check(culprit, *program, flags=["--for", checks] if checks else [], env=environment, timeout=300)


def first_screen(result):
    return "\n".join(result.stderr.splitlines()[:15])


def case(scenario, checks, kind, mark, *words, marks=()):
    return pytest.param(scenario, checks, kind, mark, words, id=scenario, marks=marks)


SHOPS = "`shops[4]` is 75", "`model.shops` (Embedding), in call 4 of `model`"
CASES = [
    case("compiled", None, "device-assert", "shops", *SHOPS),
    case("dynamic", None, "device-assert", "shops", *SHOPS),
    case("graphed", None, "device-assert", "shops", *SHOPS, marks=GPU),
    case("scatter", None, "device-assert", "scatter", "selects 56 elements, and the source has 40", marks=GPU),
    case("sample", None, "device-assert", "sample", "`logits` ranges from -2.0 to 1.0", marks=GPU),
    case("offloaded", None, "null-pointer", "offloaded", "`MulBackward0` used `scale`, which has no", marks=GPU),
    case("root", "nan", "non-finite", "root", "`SqrtBackward0` made an Inf", "backward pass 1", marks=GPU),
    case("scaled_root", "nan", "non-finite", "root", "`SqrtBackward0` made an Inf", marks=GPU),
    case("compiled_root", "nan", "non-finite", "root", "the gradient of `sqrt` made an Inf", "backward pass 1"),
    case("logarithm", "nan", "non-finite", "log", "`log` made a NaN", "`scaled[2]` = -0.25", marks=GPU),
    case("compiled_logarithm", "nan", "non-finite", "log", "`log` made a NaN", "`shares[2]` = -0.125"),
    case("captured_logarithm", "nan", "non-finite", "log", "`log` made a NaN", marks=GPU),
    case("overflow", "nan", "non-finite", "product", "`matmul` made an Inf in `scores`", "`keys` (89.0", marks=GPU),
    case("negative_overflow", "nan", "non-finite", "penalty", "-120000.0", marks=GPU),
    case("compiled_overflow", "nan", "non-finite", "penalty", "`mul` made an Inf"),
    case("given", "nan", "non-finite", "given", "did not see it made", "`features` may last have been", marks=GPU),
    case("empty", "init", "uninitialized-read", "empty", "`add_` read from `totals`", marks=GPU),
    case("stale", "", "use-after-free", "replay", "a CUDA graph uses `inputs`, which has been freed"),
]


@pytest.mark.parametrize("scenario, checks, kind, mark, words", CASES)
def test_the_first_screen_has_the_answer(culprit, scenario, checks, kind, mark, words):
    result = run(culprit, scenario, checks=checks)
    assert (result.finding["kind"], place(result.finding["location"])) == (kind, marked(MODELS, mark))
    assert all(each in first_screen(result) for each in words), result.stderr


CURED_ON_THE_SIMULATOR = ["compiled_logarithm", "stale", "unordered", "unrecorded"]
CURED = [it.id for it in CASES if it.id not in CURED_ON_THE_SIMULATOR] + ["positions", "hoard"]


@pytest.mark.parametrize("scenario", CURED_ON_THE_SIMULATOR + [pytest.param(it, marks=GPU) for it in CURED])
def test_the_cure_gets_no_finding(culprit, scenario):
    result = run(culprit, scenario, "fixed", checks="all")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.parametrize("version", ["usual", *OTHERS])
def test_a_bad_index_has_its_module_and_its_call(culprit, version):
    result = run(culprit, "eager", fails=SMALL_INDEX, version=version)
    operator = {"name": "embedding", "module": "model.towers.1.table", "module_class": "Embedding"}
    stack = result.finding["operator"]["stack"]
    assert result.finding["operator"] == {**operator, "model": "model", "call": 4, "stack": stack}
    assert place(stack[0]) == marked(MODELS, "lookup")
    assert place(result.finding["location"]) == marked(MODELS, "lookup")
    assert "`films[4]` is 75" in first_screen(result) and "needs 82 entries" in result.words
    assert "at::native" not in result.stderr and result.report["unchecked"] == []


@pytest.mark.sim
@pytest.mark.parametrize("version", ["usual", *OTHERS])
def test_a_backward_kernel_has_its_forward_line(culprit, version):
    finding = run(culprit, "gradient", fails=("threshold", "mock"), version=version).finding
    assert (finding["operator"]["name"], place(finding["location"])) == ("ReluBackward0", marked(MODELS, "relu"))
    assert place(finding["operator"]["backward_line"]) == marked(MODELS, "backward")


@pytest.mark.sim
@pytest.mark.parametrize("version", ["usual", *OTHERS])
def test_a_tensor_has_its_own_bounds_and_its_functions_name_for_it(culprit, version):
    finding = run(culprit, "overrun", checks="init", version=version).finding
    assert (finding["kind"], finding["buffer"]["name"], finding["buffer"]["bytes"]) == ("out-of-bounds", "short", 40)


def test_a_negated_logarithm_is_found_in_the_newest_compilers_code(culprit):
    finding = run(culprit, "compiled_logarithm", checks="nan", version="newest").finding
    assert (place(finding["location"]), finding["label"][:10]) == (marked(MODELS, "log"), "log(-0.25)")


@pytest.mark.parametrize("scenario, kinds", [("lowered_mask", []), ("own_mask", ["non-finite"])])
def test_only_pytorchs_kernels_may_lower_a_mask(culprit, scenario, kinds):
    result = run(culprit, scenario, checks="nan")
    assert [it["kind"] for it in result.findings] == kinds and result.report["coverage"]["checked"] > 0


def test_a_sequence_that_outgrows_its_table_is_told_so(culprit):
    result = run(culprit, "positions", fails=SMALL_INDEX)
    assert "longer than the table of positions" in result.words and "at least 15 entries" in result.words


@pytest.mark.parametrize(
    "scenario, marks, words",
    [("unordered", ["consume", "produce"], "wait_stream"), ("unrecorded", ["reuse", "borrow"], "record_stream")],
)
def test_a_race_between_streams_has_both_lines_and_pytorchs_cure(culprit, scenario, marks, words):
    # With nothing cached, autotuning loads several kernels of one name.
    empty_cache = {"TORCHINDUCTOR_CACHE_DIR": str(culprit.folder / "torchinductor_cache")}
    result = run(culprit, scenario, checks="race", variables=empty_cache)
    later, earlier = (marked(MODELS, mark) for mark in marks)
    assert (result.finding["kind"], result.finding["severity"]) == ("data-race", "error")
    assert later in map(place, result.finding["stack"]) and "{}:{}".format(*earlier) in result.finding["notes"][0]
    assert words in result.finding["help"][0]


@pytest.mark.parametrize("scenario, at, other", [("read_early", "peek", "download"), ("refilled", "send", "refill")])
def test_a_non_blocking_copy_that_the_host_does_not_wait_for_has_both_lines(culprit, scenario, at, other):
    result = run(culprit, scenario, checks="race")
    assert (result.finding["kind"], result.finding["severity"]) == ("data-race", "error")
    assert place(result.finding["location"]) == marked(MODELS, at)
    assert "{}:{}".format(*marked(MODELS, other)) in result.words
    assert "stream.synchronize()" in result.words and "without non_blocking" in result.words


@pytest.mark.parametrize("scenario", ["read_early", "refilled"])
def test_a_copy_that_is_waited_for_or_blocks_is_clean(culprit, scenario):
    result = run(culprit, scenario, "fixed", checks="race")
    assert (result.status, result.findings) == (0, [])


def test_a_sum_of_losses_is_shown_to_keep_their_graphs(culprit):
    finding = run(culprit, "hoard").finding
    assert finding["notes"][1].startswith("`total` holds 512 bytes, and keeps 2") and "`total`" in finding["help"][0]


@GPU
@pytest.mark.exclusive
def test_a_full_card_still_gives_the_index(culprit):
    result = run(culprit, "full_card")
    assert "`ids[7]` is 50" in result.words and result.arrays["ids"][7] == 50


WAYS = ["fp16", "bf16", "skipped-steps", "lightning", "ddp", "fsdp", "compiled", "generate", "masks", "norms"]


@GPU
@pytest.mark.parametrize("way", WAYS)
def test_a_healthy_run_gets_no_finding(culprit, way):
    need("transformers", "lightning")
    result = check(culprit, PYTHON, FOLDER / "torch_healthy.py", way, flags=["--for", "all"], timeout=600)
    assert (result.status, result.findings, result.stdout.splitlines()[-1]) == (0, [], "done")
