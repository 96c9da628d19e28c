"""The parts of the framework adapters that need no framework."""

import ctypes
import importlib
import weakref

import numpy as np
import pytest
from harness import ROOT, build

HEADER = """
struct TraceEntry {
  enum Action {
    ALLOC, // a comment, with { and }
    FREE_REQUESTED,
    FREE_COMPLETED,
    OOM
  };
  TraceEntry(Action action) : action_(action) { time_ = 0; }
  Action action_;
  c10::DeviceIndex device_;
  size_t addr_;
  std::shared_ptr<GatheredContext> context_;
  void* stream_{};
  size_t size_;
  MempoolId_t mempool_;
};
"""


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    return lambda name: importlib.import_module(f"gpu_culprit.{name}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("  size_t addr_;", "  size_t count_;\n  size_t addr_;"),
        ("    FREE_REQUESTED,\n", ""),
        ("  MempoolId_t mempool_;\n", ""),
        ("  Action action_;", "  long when_;\n  Action action_;"),
    ],
)
def test_pytorchs_allocator_is_followed_only_if_its_header_is_as_expected(part, tmp_path, old, new):
    folder = tmp_path / "include" / "c10" / "core"
    folder.mkdir(parents=True)
    (folder / "CachingDeviceAllocator.h").write_text(HEADER.replace(old, new))
    entries = part("adapters.torch.allocator").describe_entries(str(tmp_path))
    assert (entries and bool(entries["pool"])) == {"": True, "  MempoolId_t mempool_;\n": False}.get(old)


def test_a_symbol_that_is_not_exported_can_be_called(part, tmp_path):
    source = tmp_path / "hidden.c"
    source.write_text("int anchor, alike_a, alike_b; __attribute__((used)) static int answer(void) { return 42; }")
    path = str(build(source, "-shared", "-fPIC", compiler="cc"))
    found = part("adapters.symbols").find(path, ["anchor", "answ", "alike_", "absent"])
    assert set(found) == {"anchor", "answ"}
    anchor = ctypes.addressof(ctypes.c_int.in_dll(ctypes.CDLL(path), "anchor"))
    assert ctypes.CFUNCTYPE(ctypes.c_int)(anchor - found["anchor"] + found["answ"])() == 42


def test_records_become_an_array_for_each_field(part):
    dtype = np.dtype([("mass", "f4"), ("at", "i2", (2, 3)), ("odd", ">i4")])
    arrays = part("adapters.numpy_types").arrays("p", 1000, dtype, (5,), None)
    assert [(it.name, it.dtype, *it.lanes[0]) for it in arrays] == [
        ("p.mass", "float32", 1000, [(5, 20)]),
        ("p.at", "int16", 1004, [(5, 20), (2, 6), (3, 2)]),
        ("p.odd", "uint8", 1016, [(5, 20), (4, 1)]),
    ]


def test_looking_at_a_variable_does_not_keep_it_alive(part):
    class Sought:
        pass

    sought = Sought()
    reference = weakref.ref(sought)
    assert [name.split(".")[-1] for name, _ in part("variables").find([Sought])] == ["sought"]
    del sought
    assert reference() is None


def test_two_wrappers_of_one_function_both_run(part):
    class Owner:
        @staticmethod
        def word(start):
            return start

    patches = part("adapters.patching").Patches()
    for letter in "bc":
        patches.wrap(Owner, "word", lambda original, start, letter=letter: original(start) + letter)
    patches.apply()
    assert Owner().word("a") == "abc"
