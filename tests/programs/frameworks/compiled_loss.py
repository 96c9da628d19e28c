"""A compiled loss with a logarithm of negative numbers, among overflows and masks that do no harm.

With `fixed`, that logarithm's values are positive.
"""

import sys

import torch
from torch.nn import functional

SIDE = 256


@torch.compile
def loss(x, targets, shift):
    normal = functional.layer_norm(x, (SIDE,))
    gated = functional.silu(normal * 200) + torch.sigmoid(normal * 300) + functional.softplus(normal * 100)
    scores = gated.masked_fill(torch.ones(SIDE, SIDE, device="cuda").triu(1).bool(), float("-inf"))
    shares = scores.softmax(-1)
    entropy = torch.where(shares > 0, -shares * shares.log(), 0).sum()
    return functional.cross_entropy(gated, targets) + entropy + torch.log(x.abs() + shift).mean()


torch.manual_seed(0)
shift = torch.tensor(1.0 if "fixed" in sys.argv else -0.5)
print(loss(torch.randn(SIDE, SIDE).cuda(), torch.arange(SIDE).cuda(), shift.cuda()).isfinite().item())
