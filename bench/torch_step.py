"""Launch-bound PyTorch: `torch_step.py eager|compiled|generate`. The first two train, and the last needs transformers.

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


def generate() -> float:
    start = time.perf_counter()
    decoder.generate(prompt, max_new_tokens=4, min_new_tokens=4, do_sample=False, pad_token_id=0)
    torch.cuda.synchronize()
    return time.perf_counter() - start


if sys.argv[1] == "generate":
    import transformers

    decoder = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4)).cuda().half().eval()
    prompt = torch.arange(1, 17, device="cuda")[None]

for _ in sys.stdin:
    print(statistics.median(generate() if sys.argv[1] == "generate" else step() for _ in range(10)), flush=True)
