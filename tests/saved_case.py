"""The case in `cases/format-1`: `inspection.cu`, named `moments.cu` there, in the mode `writer` under
`run --save-at spoil`. It must never be made again.
"""

import contextlib
import json
import shutil

from harness import ROOT

FOLDER = ROOT / "tests" / "cases" / "format-1"
FORMATS = ["text", "json", "html"]
LINE = "count[cell[threadIdx.x]] += weight[threadIdx.x];"


def copy(folder):
    return shutil.copytree(FOLDER, folder / "case")


def only(case, pattern):
    (file,) = case.glob(pattern)
    return file


@contextlib.contextmanager
def editing(file):
    contents = json.loads(file.read_text())
    yield contents
    file.write_text(json.dumps(contents))
