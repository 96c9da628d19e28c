"""Triton kernels whose NaN or Inf takes a long way to its buffer. With `fixed`, none makes one that gets there.

Triton's loads and stores have no types, and it moves values through shared memory to change their layout.
"""

import sys

import torch
import triton
import triton.language as tl

SIDE = tl.constexpr(64)


@triton.jit
def square(pointer):
    return pointer + tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]


@triton.jit
def total(x, out, bug):
    tl.store(out, tl.sum(tl.log(tl.load(square(x)) + 1 - 2 * bug)))  # @total


@triton.jit
def columns(x, out, bug):
    tl.store(out + tl.arange(0, SIDE), tl.sum(tl.sqrt(tl.load(square(x)) - bug), 0))  # @columns


@triton.jit
def rows(x, out, bug):
    tl.store(out + tl.arange(0, SIDE), tl.max(1 / (tl.load(square(x)) + 1 - bug), 1))  # @rows


@triton.jit
def running(x, out, bug):
    tl.store(square(out), tl.cumsum(tl.rsqrt(tl.load(square(x)) + 1 - bug), 0))  # @running


@triton.jit
def added(x, out, bug):
    tl.atomic_add(out, tl.sum(tl.sqrt(tl.load(square(x)) - bug)))  # @added


@triton.jit
def typed(x, out, bug):
    """It adds in the buffer's type, and the thread that makes the NaN is not the first."""
    values = tl.sqrt(tl.abs(tl.load(square(x)) - 99) - bug) / 64  # @typed
    tl.store(out, tl.sum(values.to(out.dtype.element_ty), dtype=out.dtype.element_ty))


@triton.jit
def turned(x, out, bug):
    tl.store(square(out), tl.trans(tl.sqrt(tl.load(square(x)) - bug)))  # @turned


@triton.jit
def narrowed(x, out, bug):
    tl.store(square(out), tl.load(square(x)) * (1 + 100 * bug))  # @narrowed


@triton.jit
def product(x, out, bug):
    tile = (tl.load(square(x)) / 4096).to(tl.float16)
    tl.store(square(out), tl.sqrt(tl.dot(tile, tile) - 99 * bug))  # @product


@triton.jit
def indices(x, out, bug):
    """Its logarithms come to no harm, and as floats the integers that it stores would be NaN."""
    values = tl.load(square(x))
    scores = tl.where(values > 9, tl.log(values - 9), 0)
    tl.store(out + tl.arange(0, SIDE), -1 - tl.argmax(scores, 0))
    tl.store(square(out), tl.trans(tl.where(scores > 5, -1, 2147483647)))


name, dtype = sys.argv[1].split(":")
x, out = torch.arange(4096.0).cuda(), torch.zeros(4096, dtype=getattr(torch, dtype)).cuda()
globals()[name][(1,)](x, out, float("fixed" not in sys.argv))
print(out.cpu().isfinite().all().item())
