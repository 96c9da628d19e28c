"""The C++ headers that came with PyTorch say whether its structures are as the interposer expects."""

from __future__ import annotations

import glob
import os
import re


def read(home: str, pattern: str) -> str:
    """The code of the headers that match, on one line and with no comments."""
    code = []
    for path in glob.glob(os.path.join(glob.escape(home), "include", pattern)):
        with open(path, errors="replace") as file:
            code += re.sub(r"//.*", "", file.read()).split()
    return " ".join(code)
