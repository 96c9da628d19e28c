"""What `run` and `check` cost a PyTorch training step, and how much is checked: `torch_check.py CULPRIT [MODE...]`."""

from __future__ import annotations

import importlib.util
import sys

from overhead import HERE
from side_by_side import compare


def main(culprit: str, *modes: str) -> None:
    for mode in modes or ("eager", "compiled", *["generate"] * bool(importlib.util.find_spec("transformers"))):
        program = [sys.executable, "-W", "ignore", str(HERE / "torch_step.py"), mode]
        result = compare(culprit, "gpu", program, {"CUDA_LAUNCH_BLOCKING=1": ["env", "CUDA_LAUNCH_BLOCKING=1"]})
        for name, time in result.seconds.items():
            print(f"PyTorch, {mode}, {name}: {time * 1e3:.2f} ms ({result.ratio(name):.3f}x)")
        print(result.coverage())
        assert not result.check_report["findings"]


if __name__ == "__main__":
    main(*sys.argv[1:])
