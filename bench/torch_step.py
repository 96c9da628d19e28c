"""A step of some PyTorch work: `torch_step.py eager|compiled|generate|llama|resnet [detect_anomaly]`.

For each line on stdin, prints the median seconds of ten steps.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch


def training(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], object]:
    optimiser = torch.optim.Adam(model.parameters())

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        optimiser.zero_grad()
        torch.autograd.backward(value)
        optimiser.step()

    return step


def work(mode: str) -> Callable[[], object]:
    if mode in ("eager", "compiled"):
        model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True), 4).cuda()
        forward, batch = torch.compile(model) if mode == "compiled" else model, torch.randn(8, 64, 512, device="cuda")
        return training(model, lambda: forward(batch).square().mean())
    tokens = torch.randint(1000, (16, 128)).cuda()
    if mode == "resnet":
        import torchvision

        resnet, images = torchvision.models.resnet18().cuda(), torch.randn(64, 3, 224, 224, device="cuda")
        return training(resnet, lambda: torch.nn.functional.cross_entropy(resnet(images), tokens[0, :64]))
    import transformers

    if mode == "llama":
        shape = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 4, "num_attention_heads": 8}
        llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4096, **shape)).cuda()
        return training(llama, lambda: llama(tokens, labels=tokens).loss)
    decoder = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4)).cuda().half().eval()
    prompt = torch.arange(1, 17, device="cuda")[None]
    return lambda: decoder.generate(prompt, max_new_tokens=4, min_new_tokens=4, do_sample=False, pad_token_id=0)


def seconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


torch.autograd.set_detect_anomaly("detect_anomaly" in sys.argv)
chosen = work(sys.argv[1])
for _ in sys.stdin:
    print(statistics.median(seconds(chosen) for _ in range(10)), flush=True)
