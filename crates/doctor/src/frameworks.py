"""Lists the CUDA frameworks that an interpreter has, or that a script imports, without importing any of them."""

from __future__ import annotations

import sys

# The working folder could hold a json.py.
sys.path[:] = [folder for folder in sys.path if folder]

import ast  # noqa: E402
import json  # noqa: E402
import re  # noqa: E402
from importlib import metadata, util  # noqa: E402
from pathlib import Path  # noqa: E402

# Where each keeps its kernels. Those with no pattern compile them as they run.
FRAMEWORKS = {
    "torch": "lib/libtorch_cuda.so",
    "vllm": "_C*.so",
    "llama_cpp": "lib/libggml-cuda.so",
    "tensorflow": "",
    "jax": "",
    "cupy": "",
    "numba": "",
    "taichi": "",
    "triton": "",
    "warp": "",
    "pycuda": "",
}
BUILT_ON_TORCH = {"vllm", "transformers", "diffusers", "lightning", "pytorch_lightning", "torchvision", "accelerate"}
MOST_FILES = 200


def imports(script: Path) -> set[str]:
    """What the script imports, itself or through the modules beside it."""
    names: set[str] = set()
    files, seen = [script], {script}
    for file in files:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError, OSError):
            if file == script:
                raise
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names.update(alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module.split(".")[0])
        for name in names - set(FRAMEWORKS):
            local = script.parent / name
            for own in [local.with_suffix(".py"), *local.glob("*.py")]:
                if own.is_file() and own not in seen and len(files) < MOST_FILES:
                    seen.add(own)
                    files.append(own)
    return names | ({"torch"} if names & BUILT_ON_TORCH else set())


def describe(name: str, installed: dict[str, str]) -> dict[str, object] | None:
    spec = util.find_spec(name)
    if spec is None or not spec.origin:
        return None
    origin = Path(spec.origin)
    if name not in FRAMEWORKS:
        return {"name": name, "library": str(origin)} if origin.suffix == ".so" else None
    pattern = FRAMEWORKS[name]
    library = next(origin.parent.glob(pattern), None) if pattern else None
    packages = sorted(package for package in installed if re.match(rf"{name}(_|$)", package))
    cuda = re.search(r"cuda(1\d)", " ".join(packages))
    if name == "torch" and library:
        cuda = re.search(r"^cuda\b.*= *['\"]([\d.]+)", (origin.parent / "version.py").read_text(), re.MULTILINE)
    return {
        "name": f"{name} {installed[packages[0]]}" if packages else name,
        "library": library and str(library),
        "cuda": cuda and cuda[1],
        "compiles": not pattern,
        "cpu_only": bool(pattern and not library) or (name == "jax" and not cuda),
    }


def main() -> None:
    names = set(FRAMEWORKS)
    if len(sys.argv) > 1:
        script = Path(sys.argv[1]).resolve()
        try:
            names = imports(script)
        except (SyntaxError, ValueError) as error:
            print(json.dumps({"Err": f"this Python cannot parse it: {error}"}))
            return
        sys.path.insert(0, str(script.parent))
    distributions = [(each.metadata["Name"], each.version) for each in metadata.distributions()]
    installed = {name.lower().replace("-", "_"): version for name, version in distributions if name}
    found = [describe(name, installed) for name in sorted(names - {"__main__"})]
    print(json.dumps({"Ok": [each for each in found if each]}))


main()
