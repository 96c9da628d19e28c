"""A launch-bound PyTorch training step: `torch_step.py eager|compiled`.

For each line on stdin, prints the median seconds of ten steps.
"""

import statistics
import sys
import time

import torch

layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).cuda()
optimiser = torch.optim.Adam(model.parameters())
forward = torch.compile(model) if sys.argv[1] == "compiled" else model
batch = torch.randn(8, 64, 512, device="cuda")


def step() -> float:
    start = time.perf_counter()
    with torch.autocast("cuda", torch.bfloat16):
        loss = forward(batch).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


for _ in sys.stdin:
    print(statistics.median(step() for _ in range(10)), flush=True)
