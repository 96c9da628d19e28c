"""Tells `--for nan` of the operators whose steps make a NaN or an Inf that a later step replaces.

The gradient of a norm, for one, divides by the norm and then puts zeros where that was zero. If such an operator does
let a NaN out, the next one is reported as having been given it.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import c_uint64
from types import ModuleType

from ... import system
from ...library import Library

_NODES = """Angle0 Atan20 Copysign0 Copysign1 CtcLoss0 CtcLoss1 Cumprod0 Dist0 EuclideanDist0 ForeachNorm0
LinalgVectorNorm0 Logcumsumexp0 Norm0 Norm1 Norm2 Norm3 Pow1 Prod0 Prod1 Renorm0 Sgn0 Sinc0 SpecialXlog1Py0 Std0
StdMean0 Xlogy0 Xlogy1"""
_APPLY = "_ZN5torch8autograd9generated{}{}5applyEOSt6vectorIN2at6TensorESaIS5_EE"
_FORWARD = [
    "_ZN2at6native13_safe_softmaxERKNS_6TensorElSt8optionalIN3c1010ScalarTypeEE",
    "_ZN2at6native16poisson_nll_lossERKNS_6TensorES3_bbdl",
    "_ZN2at6native8ctc_lossERKNS_6TensorES3_N3c108ArrayRefIlEES6_llb",
    "_ZN2at6native8ctc_lossERKNS_6TensorES3_S3_S3_llb",
]


def install(torch: ModuleType, interposer: Library) -> None:
    path = os.path.join(os.path.dirname(str(torch.__file__)), "lib", system.library_file("torch_cpu"))
    library = ctypes.CDLL(path, os.RTLD_NOLOAD)
    nodes = [f"{node[:-1]}Backward{node[-1]}" for node in _NODES.split()]
    names = [_APPLY.format(len(node), node) for node in nodes] + _FORWARD
    ranges = [system.function_range(getattr(library, name)) for name in names if hasattr(library, name)]
    edges = [edge for each in ranges for edge in each]
    interposer.masking_functions((c_uint64 * len(edges))(*edges), len(ranges))
