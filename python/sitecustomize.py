"""Loads culprit's adapters into any interpreter that starts under it, and then the user's own `sitecustomize`.

`culprit run` puts this folder first on PYTHONPATH. Any Python may read this file, however old.
"""

import os
import sys


def _load_theirs():
    # type: () -> None
    """Takes this folder off the path, which leaves it as the user had it, and imports what this file was hiding."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


# Before theirs, which may import a framework or fail.
try:
    if sys.version_info[:2] >= (3, 8):
        from gpu_culprit import adapters

        adapters.install()
finally:
    _load_theirs()
