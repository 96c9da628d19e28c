"""Functions of the maths library in a loop, where each thread has several elements and only one of them all is bad."""

import sys

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def summed(x, out, rows, FUNCTION: tl.constexpr):
    at = tl.arange(0, 1024)
    total = tl.zeros([1024], out.dtype.element_ty)
    for row in range(rows):
        value = tl.load(x + row * 1024 + at).to(out.dtype.element_ty)
        if FUNCTION == "log":
            total += tl.log(value)  # @log
        elif FUNCTION == "log10":
            total += libdevice.log10(value)  # @log10
        elif FUNCTION == "pow":
            total += libdevice.pow(value, value + 0.25)  # @pow
        else:
            total += libdevice.exp(-400 * value)  # @exp
    tl.store(out + at, total)


x = 0.1 + torch.arange(2048.0) / 8192
x[41] = -2.5
x, out = x.cuda(), torch.empty(1024, device="cuda", dtype=getattr(torch, sys.argv[1]))
for function in ["log", "log10", "pow", "exp"]:
    summed[(1,)](x, out, 2, function)
torch.cuda.synchronize()
