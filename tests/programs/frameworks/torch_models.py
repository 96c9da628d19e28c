"""Faults in models, each with its cure: `torch_models.py SCENARIO [fixed]`.

The tensors that the simulator must get right are made on the CPU, since PyTorch's own kernels are mocks there.
"""

import sys
import warnings

warnings.simplefilter("ignore")
import torch  # noqa: E402
from torch import nn  # noqa: E402

FIXED = "fixed" in sys.argv


class Tower(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.table = nn.Embedding(rows, 8)

    def forward(self, ids):
        return self.table(ids)  # @lookup


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers, self.shops = nn.ModuleList([Tower(900), Tower(70)]), nn.Embedding(30, 8)

    def forward(self, people, films, shops):
        both = self.towers[0](people) * self.towers[1](films)
        near = self.shops(shops)  # @shops
        return (both + near).sum(-1)


def rank(model, column, length=lambda step: 12):
    for step in range(5):
        people, films, shops = ids = [torch.arange(length(step)).flip(0).contiguous() for _ in range(3)]
        if step == 3 and not FIXED:
            ids[column][[4, 9]] = torch.tensor([75, 81])
        people, films, shops = people.cuda(), films.cuda(), shops.cuda()
        with torch.no_grad():
            model(people, films, shops).cpu()  # @rank


def eager():
    model = Ranker().cuda()
    model.towers[0].table = nn.Identity()
    model.towers[0].forward = lambda ids: 1
    model.shops.forward = lambda ids: 0
    # Only the last call looks anything up, since a mock fails at each launch.
    model.towers[1].table, table = nn.Identity(), model.towers[1].table
    films = torch.tensor([1, 2, 3, 4, 5 if FIXED else 75, 6, 7, 8, 9, 10 if FIXED else 81]).cuda()
    for step in range(4):
        if step == 3:
            model.towers[1].table = table
        model(None, films, None)
    torch.cuda.synchronize()


def compiled(mode=None, **options):
    rank(torch.compile(Ranker().cuda(), mode=mode), 2, **options)


def positions():
    table, length = nn.Embedding(12, 8).cuda(), 12 if FIXED else 15
    table(torch.arange(length).cuda()).cpu()  # @positions


def scatter():
    text, pictures = torch.randn(2, 40, 8).cuda(), torch.randn(7 if FIXED else 5, 8).cuda()
    slots = torch.zeros(2, 40, 1, dtype=torch.bool)
    slots[1, 33:] = True
    text.masked_scatter(slots.cuda(), pictures).cpu()  # @scatter


def sample():
    logits = torch.tensor([[0.5, -2.0, 1.0]]).cuda()
    torch.multinomial(logits.softmax(-1) if FIXED else logits, 1).cpu()  # @sample


def gradient():
    weights = torch.ones(8, 4).cuda().requires_grad_()
    first = torch.relu(weights)  # @relu
    second = torch.tanh(first)
    second.backward(torch.ones(8, 4).cuda())  # @backward
    torch.cuda.synchronize()


def offloaded():
    x, scale = torch.randn(64, 64).cuda().requires_grad_(), torch.randn(64, 64).cuda()
    total = (x.tanh() * scale).sum()  # @offloaded
    if not FIXED:
        scale.untyped_storage().resize_(0)
    total.backward()
    x.grad.cpu()


def spread(points):
    gaps = points[:, None] - points[None]
    squares = (gaps**2).sum(-1) + (1e-6 if FIXED else 0)
    return squares.sqrt()  # @root


def root(wrap=lambda function: function, scaler=None):
    points = torch.randn(16, 4).cuda().requires_grad_()
    optimiser, function = torch.optim.Adam([points]), wrap(spread)
    for _ in range(2):
        lengths = function(points)
        (scaler.scale(lengths) if scaler else lengths).backward(torch.ones(16, 16).cuda())
        if scaler:
            scaler.step(optimiser)
            scaler.update()
        else:
            optimiser.step()
    torch.cuda.synchronize()


def surprise(shares):
    scaled = shares * 2
    return -scaled.log()  # @log


def logarithm(wrap=lambda function: function):
    shares = torch.tensor([0.5, 0.25, 0.125 if FIXED else -0.125, 0.125]).cuda()
    (wrap(surprise)(shares) * 3).cpu()


def captured(function):
    def replay(shares):
        static, graph = torch.ones_like(shares), torch.cuda.CUDAGraph()
        function(static)
        with torch.cuda.graph(graph):
            result = function(static)
        static.copy_(shares)
        graph.replay()
        return result

    return replay


class Attention(nn.Module):
    def forward(self, x):
        queries, keys = x + 1, x - 1
        scores = queries @ keys.mT  # @product
        return scores.softmax(-1)


def overflow():
    model = nn.Sequential(nn.Identity(), Attention())
    for size in [1, 1, 1 if FIXED else 90]:
        model(torch.full((2, 16, 32), size, dtype=torch.half).cuda()).cpu()


def penalty(errors):
    return errors * -300  # @penalty


def negative_overflow(wrap=lambda function: function):
    wrap(penalty)(torch.tensor([1, 2 if FIXED else 400], dtype=torch.half).cuda()).cpu()


def lowered_mask():
    scores, mask = torch.tensor([[1, -100], [0, torch.finfo(torch.half).min]], dtype=torch.half).cuda()
    torch.compile(torch.add)(scores, mask).cpu()


def own_mask():
    """The same sum in a kernel of the program's own, of which culprit cannot know that it masks."""
    lowest = torch.tensor([torch.finfo(torch.float).min]).cuda()
    launch_own("ld.global.f32 %f, [%a]; add.f32 %f, %f, %f; st.global.f32 [%a], %f;", lowest.data_ptr())


def given():
    features = torch.tensor([1.0, 2.0 if FIXED else torch.nan, 3.0]).cuda()  # @upload
    (features * 2 + 1).cpu()  # @given


@torch.compile
def double(x):
    return x + x


def stale():
    inputs, graph = torch.ones(1 << 19).cuda(), torch.cuda.CUDAGraph()
    keeps_its_segment = torch.ones(1 << 19).cuda()
    double(inputs)
    with torch.cuda.graph(graph):
        outputs = double(inputs)
    if FIXED:
        inputs.copy_(keeps_its_segment)
    else:
        inputs = torch.zeros(1 << 19).cuda()
    graph.replay()  # @replay
    outputs.cpu()


def streams(work):
    side, source = torch.cuda.Stream(), torch.ones(1 << 16).cuda()
    for stream in side, torch.cuda.current_stream():
        with torch.cuda.stream(stream):
            double(source)
        torch.cuda.synchronize()
    kept = work(side, source)
    torch.cuda.synchronize()
    return kept


def unordered(side, source):
    hidden = double(source)  # @produce
    if FIXED:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return hidden, double(hidden)  # @consume


def unrecorded(side, source):
    batch = double(source)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result = double(batch)  # @borrow
    if FIXED:
        batch.record_stream(side)
    del batch
    return result, double(source)  # @reuse


def read_early(_, source):
    result = source.to("cpu", non_blocking=True)  # @download
    if FIXED:
        torch.cuda.current_stream().synchronize()
    return result[7].item()  # @peek


def refilled(_, source):
    staging, batches = torch.zeros(64).pin_memory(), []
    for step in range(3):
        staging.fill_(step)  # @refill
        batches.append(staging.to("cuda", non_blocking=not FIXED))  # @send
        # PyTorch keeps a pinned block that is dropped until its copy has finished.
        batches.append(torch.full([64], step).pin_memory().to("cuda", non_blocking=True))
    return batches


def launch_own(instructions, address):
    import ctypes

    driver, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    body = "{ .reg .b64 %a; .reg .f32 %f; ld.param.u64 %a, [p]; " + instructions + " ret; }"
    text = f".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry k(.param .u64 p) {body}"
    driver.cuModuleLoadData(ctypes.byref(module), text.encode())
    driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"k")
    pointer = ctypes.c_void_p(address)
    driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, ctypes.byref(ctypes.pointer(pointer)), None)


def overrun():
    """A kernel of the program's own, whose tensor is gone by the time that anyone asks for its name."""
    short = torch.zeros(10).cuda()
    launch_own("st.global.u32 [%a+40], 1;", short.data_ptr())


def empty():
    totals = torch.zeros(64).cuda() if FIXED else torch.empty(64, device="cuda")
    totals.add_(1).cpu()  # @empty


def hoard():
    torch.cuda.set_per_process_memory_fraction((256 << 20) / torch.cuda.mem_get_info()[1])
    weights, total = torch.ones(1 << 20).cuda().requires_grad_(), 0
    for _ in range(100):
        loss = weights.exp().tanh()[0]
        total = total + (loss.detach() if FIXED else loss)


def full_card():
    table, ids = nn.Embedding(50, 8).cuda(), torch.arange(20).flip(0).cuda()
    table(ids).cpu()
    cache = torch.empty(torch.cuda.mem_get_info()[0] - (100 << 20), dtype=torch.uint8, device="cuda")
    ids[7] = 3 if FIXED else 50
    table(ids).cpu()  # @full
    return cache


SCENARIOS = {
    "graphed": lambda: compiled("reduce-overhead"),
    "dynamic": lambda: compiled(length=lambda step: 12 + step),
    "compiled_root": lambda: root(torch.compile),
    "scaled_root": lambda: root(scaler=torch.amp.GradScaler()),
    "compiled_logarithm": lambda: logarithm(torch.compile),
    "captured_logarithm": lambda: logarithm(captured),
    "compiled_overflow": lambda: negative_overflow(torch.compile),
    "unordered": lambda: streams(unordered),
    "unrecorded": lambda: streams(unrecorded),
    "read_early": lambda: streams(read_early),
    "refilled": lambda: streams(refilled),
}
(SCENARIOS.get(sys.argv[1]) or globals()[sys.argv[1]])()
