"""`culprit check`: each bad access is found on its line, and its fixed version gets no finding."""

import pytest
from harness import DEBUG, PROGRAMS, build, marked, place

BOUNDS, HEAP, LEGAL, TILES = (f"memory/{name}.cu" for name in ["bounds", "heap", "legal", "tiles"])
OPTIMISED = ("-arch=compute_80", "-O3", *DEBUG)
BUILDS = {"optimised": OPTIMISED, "debug": ("-arch=compute_80", "-g", "-G")}
SIM = pytest.mark.sim


def check(culprit, *program, flags=(), **options):
    return culprit(
        "check", "--device", culprit.device, "--out", "case", "--save-limit", "1M", *flags, "--", *program, **options
    )


def case(source, scenario, kind, mark, buffer=None, offset=None, words="", marks=()):
    return pytest.param(source, scenario, kind, mark, buffer, offset, words, id=scenario, marks=marks)


CASES = [
    case(BOUNDS, "store", "out-of-bounds", "store", "x", 4000, "element 1000 of 1000, by thread (232,0,0)"),
    case(BOUNDS, "load", "out-of-bounds", "load", "x", -4, "before the start"),
    case(BOUNDS, "neighbour", "out-of-bounds", "poke", "x", None, "is byte 20 of `y`"),
    case(BOUNDS, "wild", "out-of-bounds", "poke", "x", 4 << 36),
    case(BOUNDS, "copy", "out-of-bounds", "copy", "x", 4000),
    case(BOUNDS, "together", "out-of-bounds", "together", "x", 4000),
    case(BOUNDS, "unsigned", "out-of-bounds", "behind", "x", 4 * (2**32 - 1), "-1 in an unsigned"),
    case(BOUNDS, "bump", "out-of-bounds", "bump", "x", 4000, "wrote there too"),
    case(BOUNDS, "atomic", "out-of-bounds", "atomic", "y", 4000, "atomic"),
    case(BOUNDS, "vector", "out-of-bounds", "vector", "x", 4000, "element 250 of 250"),
    case(BOUNDS, "async", "out-of-bounds", "async", "x", 4000),
    case(BOUNDS, "function", "out-of-bounds", "function", "x", None, "is byte 0 of `y`"),
    case(BOUNDS, "struct", "out-of-bounds", "struct", "x", 4000),
    case(BOUNDS, "row", "out-of-bounds", "row", "x", 4000),
    case(BOUNDS, "row-neighbour", "out-of-bounds", "row", "x", None, "of `y`"),
    case(BOUNDS, "either", "out-of-bounds", "either", "x", None, "of `y`"),
    case(BOUNDS, "walk", "out-of-bounds", "walk", "x", 4000),
    case(BOUNDS, "variable", "out-of-bounds", "variable", "table", 64, "element 16 of 16"),
    case(BOUNDS, "constant", "out-of-bounds", "constant", "weights", 32),
    case(BOUNDS, "shared", "out-of-bounds", "shared", "first", 128, "shared array `first`"),
    case(BOUNDS, "dynamic", "out-of-bounds", "dynamic", "room", 32, "in bytes, not elements"),
    case(BOUNDS, "generic", "out-of-bounds", "generic", "near", 128),
    case(BOUNDS, "local", "out-of-bounds", "local", "local variables"),
    case(BOUNDS, "misaligned", "misaligned", "misaligned", "x", 6),
    case(BOUNDS, "null", "null-pointer", "poke", words="`out`, which is null"),
    case(BOUNDS, "host", "host-pointer", "poke", words="`out`, which points to host memory"),
    case(BOUNDS, "host-row", "host-pointer", "row", words="row 1 of `rows`"),
    case(BOUNDS, "null-row", "null-pointer", "row", words="row 1 of `rows`"),
    case(BOUNDS, "garbage-row", "illegal-access", "row", words="0x1234567800"),
    case(BOUNDS, "wrapped", "out-of-bounds", "wrapped", "image", 40000 * 65536 - (1 << 32), "32-bit product"),
    case(BOUNDS, "managed", "out-of-bounds", "poke", "shared_with_host", 4096, marks=SIM),
    case(BOUNDS, "pinned", "out-of-bounds", "poke", "pinned", 4096),
    case(BOUNDS, "device", "wrong-device", "poke", "elsewhere", 12, "device 1", marks=SIM),
    case(BOUNDS, "freed", "use-after-free", "poke", "x", 12),
    case(BOUNDS, "freed-row", "use-after-free", "row", "x", 12),
    case(BOUNDS, "freed-async", "use-after-free", "poke", "pooled", 12),
    case(BOUNDS, "freed-large", "use-after-free", "poke", "large", 12),
    case(BOUNDS, "reset", "use-after-free", "poke", "x", 12),
    case(BOUNDS, "graph", "out-of-bounds", "poke", "x", 4000),
    case(BOUNDS, "graph-stale", "use-after-free", "poke", "x", 8, "a graph keeps the addresses"),
    case(TILES, "rows", "out-of-bounds", "left", "a", 2 * 40 * 32),
    case(TILES, "columns", "out-of-bounds", "right", "b", 2 * 24 * 32),
    case(TILES, "stride", "out-of-bounds", "product", "c", 4 * 15 * 72),
    case(TILES, "nibbles", "out-of-bounds", "nibbles", "a", 2 * 40 * 32),
    case(TILES, "staged", "out-of-bounds", "staged", "stage", 2 * 16 * 16),
    case(TILES, "lanes", "out-of-bounds", "lanes", "stage", 16 * 16),
    case(TILES, "freed-tile", "use-after-free", "right", "b", 0),
    case(HEAP, "block", "out-of-bounds", "block", "heap block", 32),
    case(HEAP, "loaded", "out-of-bounds", "use", "heap block", 32),
    case(HEAP, "stale", "use-after-free", "stale", "heap block", 0),
    case(HEAP, "freed", "use-after-free", "use", "heap block", 0),
    case(HEAP, "twice", "invalid-free", "drop", "heap block", words="twice"),
    case(HEAP, "inside", "invalid-free", "drop", "heap block", words="8 bytes into"),
    case(HEAP, "hosts", "invalid-free", "drop", "values", words="not from the device heap"),
    case(HEAP, "dry", "heap-exhausted", "churn", words="cudaLimitMallocHeapSize"),
    case(HEAP, "virtual", "out-of-bounds", "virtual", "values", 4000),
    case(HEAP, "no-object", "null-pointer", "call"),
]
TWO_DEVICES = {"CULPRIT_SIM_DEVICES": "2"}


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
@pytest.mark.parametrize("source, scenario, kind, mark, buffer, offset, words", CASES)
@pytest.mark.usefixtures("either_form")
def test_a_bad_access_is_found_and_the_program_goes_on(
    culprit, flags, source, scenario, kind, mark, buffer, offset, words
):
    result = check(culprit, build(source, *flags), scenario, env=TWO_DEVICES)
    finding = result.finding
    assert (result.status, finding["kind"], finding["severity"], finding["evidence"]) == (1, kind, "error", "observed")
    assert place(finding["location"]) == marked(source, mark)
    assert finding.get("buffer", {}).get("name") == buffer
    assert offset is None or finding["access"]["offset"] == offset
    assert words in result.words + finding["label"]
    assert result.stdout.startswith("cudaSuccess")


@pytest.mark.parametrize("source, scenario", [pytest.param(*it.values[:2], marks=it.marks, id=it.id) for it in CASES])
def test_the_fixed_version_computes_the_same_and_gets_no_finding(culprit, source, scenario):
    program = build(source, *OPTIMISED)
    result = check(culprit, program, scenario, "fixed")
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.report["coverage"]["checked"] == result.report["coverage"]["launches"] > 0
    assert result.stdout == culprit.run(program, scenario, "fixed").stdout


def test_two_streams_that_store_tiles_with_their_rows_in_turns_do_not_race(culprit):
    result = check(culprit, build(TILES, *OPTIMISED), "halves", flags=["--for", "race,init"])
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])


def test_a_loop_that_is_unrolled_into_too_many_tiles_is_said_to_be_checked_in_part(culprit):
    result = check(culprit, build(TILES, *OPTIMISED), "unrolled")
    assert (result.findings, "later matrix loads" in result.report["unchecked"][0]["what"]) == ([], True)


@pytest.mark.exclusive
@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
@pytest.mark.usefixtures("either_form")
def test_legal_code_raises_no_alarm(culprit, flags):
    program = build(LEGAL, *flags)
    result = check(culprit, program)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])
    assert result.stdout == culprit.run(program).stdout and "cudaError" not in result.stdout


def test_one_run_shows_every_site_and_saves_the_arrays_at_the_first(culprit):
    result = check(culprit, build(BOUNDS, *OPTIMISED), "three")
    assert [place(it["location"]) for it in result.findings] == [
        marked(BOUNDS, it) for it in ["first", "second", "store"]
    ]
    assert result.arrays["x"][999] == 999 and result.arrays["y"][999] == 999, "the later launch doubles `y`"


def test_a_finding_tells_the_whole_story(culprit):
    program = build(BOUNDS, *OPTIMISED)
    finding = check(culprit, program, "store").finding
    assert (finding["count"], finding["block"], finding["thread"]) == (24, [3, 0, 0], [232, 0, 0])
    assert place(finding["buffer"]["allocated"]) == marked(BOUNDS, "allocate-x")
    assert place(finding["launch"]["location"]) == marked(BOUNDS, "launch")


def test_a_stale_graph_names_its_launch_and_the_free(culprit):
    finding = check(culprit, build(BOUNDS, *OPTIMISED), "graph-stale").finding
    assert (finding["launch"]["number"], place(finding["launch"]["location"])) == (2, marked(BOUNDS, "captured"))
    assert place(finding["launch"]["graph"]["location"]) == marked(BOUNDS, "replayed")
    assert "freed" in finding["buffer"]


def test_a_null_pointer_names_the_allocation_that_failed(culprit):
    result = check(culprit, build(BOUNDS, *OPTIMISED), "failed")
    (null,) = [finding for finding in result.findings if finding["kind"] == "null-pointer"]
    assert "bounds.cu:{}".format(marked(BOUNDS, "allocate-huge")[1]) in " ".join(null["notes"])


def test_a_stack_overflow_still_says_so(culprit):
    assert check(culprit, build(BOUNDS, *OPTIMISED), "overflow").finding["kind"] == "stack-overflow"


@pytest.mark.parametrize("scenario, kind, mark", [("leak", "heap-leak", "keep"), ("coped", "heap-exhausted", "churn")])
def test_trouble_with_the_heap_that_the_program_survives_is_a_warning(culprit, scenario, kind, mark):
    result = check(culprit, build(HEAP, *OPTIMISED), scenario)
    assert (result.status, result.finding["kind"], result.finding["severity"]) == (0, kind, "warning")
    assert place(result.finding["location"]) == marked(HEAP, mark)


def test_it_can_stop_at_the_first_error(culprit):
    result = check(culprit, build(BOUNDS, *OPTIMISED), "three", flags=["--stop-at-first", "--error-exitcode", "7"])
    assert (result.status, result.stdout, place(result.finding["location"])) == (7, "", marked(BOUNDS, "first"))
    assert result.arrays["x"][999] == 999


@pytest.mark.parametrize("flags", [["--kernel", "sc*"], ["--skip-kernel", "three"]])
def test_kernels_can_be_left_out(culprit, flags):
    result = check(culprit, build(BOUNDS, *OPTIMISED), "three", flags=flags)
    assert result.finding["kernel"]["name"] == "scale"
    (gap,) = result.report["unchecked"]
    assert gap == {"what": "kernel `three`", "why": f"{flags[0]} leaves it out", "step": f"run without {flags[0]}"}
    assert result.report["coverage"] == {"launches": 2, "checked": 1}


def test_the_suggested_suppressions_silence_the_run(culprit):
    program = build(BOUNDS, *OPTIMISED)
    rules = (check(culprit, program, "three").case.rename(culprit.folder / "first") / "suppressions.txt").resolve()
    result = check(culprit, program, "three", flags=["--suppressions", rules])
    assert (result.status, result.findings) == (0, []) and "suppressed" in result.report["unchecked"][0]["why"]
    rules.write_text("out-of-bounds kernal=three")
    refused = check(culprit, program, "three", flags=["--suppressions", rules])
    assert refused.status == 2 and "line 1" in refused.stderr


def test_runs_share_a_cache_and_survive_its_damage(culprit, tmp_path):
    program, env = build(BOUNDS, *OPTIMISED), {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    command = ["check", "--device", culprit.device, "--save-limit", "0", "--", program, "three"]
    for _ in range(2):
        runs = [culprit.start(*command, env=env) for _ in range(3)]
        assert all("3 errors" in culprit.finish(run).stderr for run in runs)
        files = list((tmp_path / "cache" / "culprit" / "kernels").iterdir())
        # On a GPU their machine code is kept too.
        assert len(files) == 2 or (culprit.device == "gpu" and len(files) > 2)
        for file in files:
            file.write_bytes(file.read_bytes()[:-100])


def test_without_debug_information_it_names_the_kernel_and_the_flag(culprit):
    finding = check(culprit, build(BOUNDS, "-arch=compute_80"), "store").finding
    assert (finding["kernel"]["name"], finding["access"]["offset"]) == ("scale", 4000)
    assert any("-lineinfo" in help for help in finding["help"])


def test_separately_compiled_files_are_checked(culprit):
    program = build("runtime/separate_main.cu", "-rdc=true", PROGRAMS / "runtime/separate_part.cu")
    result = check(culprit, program)
    assert (result.status, result.findings, result.report["unchecked"]) == (0, [], [])


def test_a_copy_into_padding_or_freed_memory_fails_as_it_would_unchecked(culprit):
    program = build(BOUNDS, *OPTIMISED)
    checked, plain = check(culprit, program, "calls"), culprit.run(program, "calls")
    assert checked.stdout == plain.stdout and checked.stdout.count("cudaErrorInvalidValue") == 3
    assert [finding["kind"] for finding in checked.findings] == ["invalid-copy", "invalid-copy", "invalid-free"]


@pytest.mark.parametrize("name", ["graphs", "launches", "memory", "saxpy", "streams"])
def test_the_checks_do_not_change_what_the_runtime_tells_a_program(culprit, name):
    assert check(culprit, build(f"runtime/{name}.cu")).stdout.split()[-1:] == ["ok"]
