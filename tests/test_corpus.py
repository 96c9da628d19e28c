"""ptxas accepts every kernel that these compilers make, instrumented with the memory checks or with all checks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from frameworks import PYTHON, need
from harness import NVCC, PROGRAMS, ROOT, build

INSTRUMENTER = ROOT / "target" / "debug" / "examples" / "instrument"
SOURCES = [
    *(f"memory/{name}.cu" for name in ["bounds", "heap", "hidden", "legal", "locals", "tiles"]),
    *["corpus/bits.cu", "corpus/narrow.cu", "matrices.cu", "threads/tiles.cu"],
]
pytestmark = [
    pytest.mark.sim,
    pytest.mark.skipif(not INSTRUMENTER.exists(), reason="`cargo test` builds the `instrument` example"),
]


def assemble(files, folder, selections=("memory", "all,graph,tight"), options=()):
    """Gives the cubin of each kernel."""
    cubins = []
    for file in files:
        for checks in selections:
            made = subprocess.run([INSTRUMENTER, file, "", checks], capture_output=True, text=True, check=True)
            # Taichi's own set-up kernels call through pointers that cannot be resolved.
            assert [refusal for refusal in made.stderr.splitlines() if not refusal.startswith("runtime_")] == []
            for kernel in re.split(r"^(?=\.version )", made.stdout, flags=re.M)[1:]:
                (folder / "instrumented").write_text(kernel)
                target = "sm_90a" if ".target sm_90a" in kernel else "sm_90"
                cubins.append(folder / f"{len(cubins)}.cubin")
                command = [Path(NVCC).with_name("ptxas"), f"-arch={target}", folder / "instrumented", "-o", cubins[-1]]
                assembled = subprocess.run([*command, *options], capture_output=True, text=True)
                assert assembled.returncode == 0, (file, checks, assembled.stderr)
    assert cubins
    return cubins


def ungathered(cubin):
    """The warp operations that a call leads to, with nothing between that brings the lanes together again."""
    decoder = Path(os.environ["CULPRIT_TEST_NEWEST_CUDA"], "bin", "nvdisasm")
    listing, code, labels = subprocess.check_output([decoder, "--print-code", cubin], text=True), [], {}
    for label, guard, text in re.findall(r"^(\S+):$|^\s+/\*\w+\*/\s+(@\S+ )?(.*);", listing, flags=re.M):
        if label:
            labels[label] = len(code)
        else:
            code.append((guard, text))
    pending, seen = [index + 1 for index, (_, text) in enumerate(code) if text.startswith("CALL")], set()
    assert pending
    while pending:
        index = pending.pop()
        guard, text = code[index]
        if index in seen or text.startswith(("WARPSYNC", "BRA.DIV", "BRA.CONV")):
            continue
        seen.add(index)
        if text.startswith("BRA"):
            pending.append(labels[re.search(r"`\((.*)\)", text)[1]])
        if guard or not re.match(r"EXIT|RET|BPT|BRA `", text):
            pending.append(index + 1)
    # A vote on `PT` only asks which lanes are there.
    operation = re.compile(r"SHFL|HMMA|LDSM|BAR\.RED|VOTE\.(?!ANY \w+, PT, PT)")
    return [code[index][1] for index in seen if operation.match(code[index][1])]


@pytest.mark.parametrize("flag", ["-lineinfo", "-G"])
@pytest.mark.parametrize("source", SOURCES)
def test_nvcc(tmp_path, source, flag):
    assemble([build(source, "-ptx", "-arch=compute_90", flag)], tmp_path)


def test_cub_and_libcu(tmp_path):
    """Tuned with every check, these take ptxas a minute. Only its optimiser has ever refused one."""
    assemble([build("corpus/library.cu", "-ptx", "-arch=compute_90", "-lineinfo")], tmp_path, ["memory", "compact"])


@pytest.mark.parametrize("source", ["memory/legal.cu", "memory/tiles.cu", "corpus/narrow.cu", "threads/copies.cu"])
def test_the_compact_form(tmp_path, source):
    assemble([build(source, "-ptx", "-arch=compute_90", "-lineinfo")], tmp_path, ["all,compact"])


@pytest.mark.skipif("CULPRIT_TEST_NEWEST_CUDA" not in os.environ, reason="needs nvdisasm")
@pytest.mark.parametrize(
    "source, checks",
    [("corpus/shuffles.cu", checks) for checks in ["memory", "compact", "sync,compact"]]
    + [("memory/tiles.cu", "compact")],
)
def test_a_warp_is_gathered_again_after_a_call_that_may_report(tmp_path, source, checks):
    options = ["--Ofast-compile=mid"] * ("compact" in checks)
    for cubin in assemble([build(source, "-ptx", "-arch=compute_90", "-lineinfo")], tmp_path, [checks], options):
        assert ungathered(cubin) == []


def test_an_old_target(tmp_path):
    ptx = build("runtime/saxpy.cu", "-ptx").read_text()
    (tmp_path / "old.ptx").write_text(re.sub(r"\.version .*\n\.target .*", ".version 6.0\n.target sm_52", ptx))
    assemble([tmp_path / "old.ptx"], tmp_path)


@pytest.mark.parametrize("framework, module", [("triton", "triton"), ("numba", "numba_cuda")])
def test_python_compilers(tmp_path, framework, module):
    need(module)
    subprocess.run([PYTHON, PROGRAMS / "corpus/emit.py", framework], cwd=tmp_path, check=True)
    # Hopper's matrix product cannot have few registers, with checks or without.
    assemble(tmp_path.glob("*.ptx"), tmp_path, ["memory", "all,graph"])


def test_taichi(culprit):
    pytest.importorskip("taichi")
    env = {"TI_PRINT_KERNEL_ASM": "1", "TI_OFFLINE_CACHE": "0"}
    assert culprit.run(sys.executable, PROGRAMS / "taichi/dense.py", env=env).status == 0
    assemble(sorted(culprit.folder.glob("*.ptx"))[:4], culprit.folder)
