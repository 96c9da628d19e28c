"""Small versions of what people run, each with one mistake or none: `torch_programs.py SCENARIO`."""

import sys
import tempfile

import torch
from torch import nn
from torch.nn import functional


def large_model():
    """128 MiB of weights with their gradients, and an optimizer's state."""
    model = nn.Sequential(nn.Embedding(100, 16), *(nn.Linear(2048, 2048, bias=False) for _ in range(8))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for weight in model[1:3].parameters():
        weight.grad = torch.zeros(weight.shape).cuda()
        optimizer.state[weight]["momentum_buffer"] = torch.zeros(weight.shape).cuda()
    field, tokens = torch.ones(2048, 2048).cuda(), torch.tensor([3, 100, 5]).cuda()
    # This leaves a segment in the cache that has no tensor in it.
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    print(model[0](tokens).cpu(), field.shape)


def probabilities():
    head = nn.Linear(64, 1).cuda()
    features, clicked = torch.randn(256, 64, device="cuda"), torch.ones(256, 1, device="cuda")
    scores = head(features)
    print(functional.binary_cross_entropy(scores, clicked).item())  # @probabilities


def distributed():
    store = torch.distributed.FileStore(f"{tempfile.mkdtemp(dir='.')}/store", 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 10).cuda())
    for label in [1, 10]:
        labels = torch.full((32,), label, device="cuda")
        functional.cross_entropy(model(torch.randn(32, 64, device="cuda")), labels).backward()  # @distributed
    torch.cuda.synchronize()


def unwritten():
    weights, batch = torch.empty(96, 64, device="cuda"), torch.ones(32, 64, device="cuda")
    weights[:95] = 1
    print(functional.linear(batch, weights, batch.new_zeros(96)).shape)  # @unwritten


def cholesky():
    print(torch.linalg.cholesky(4 * torch.eye(12, device="cuda")).trace().item())


globals()[sys.argv[1]]()
