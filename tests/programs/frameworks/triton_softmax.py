"""A Triton softmax whose exponentials overflow. With `fixed`, it takes the row's largest value off first."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(scores, weights, n, SHIFT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(scores + at, mask=at < n, other=-float("inf"))
    if SHIFT:
        row -= tl.max(row)
    powers = tl.exp(row)  # @exp
    tl.store(weights + at, powers / tl.sum(powers), mask=at < n)


scores, weights = torch.arange(100.0).cuda(), torch.empty(100, device="cuda")
softmax[(1,)](scores, weights, 100, SHIFT="fixed" in sys.argv, BLOCK=128)
print(round(weights.cpu().sum().item(), 3))
