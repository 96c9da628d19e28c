"""Runs much of PyTorch, and prints a digest of each result: `torch_sweep.py llama|generate|resnet|PART/PARTS`.

A part is of the operators in PyTorch's own catalogue, on its samples, which have odd shapes, and on strided copies.
"""

import hashlib
import os
import sys
import warnings
from unittest.mock import MagicMock

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
warnings.simplefilter("ignore")
import torch  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.float64, torch.uint8, torch.complex64]
# These give unwritten memory, have NVRTC compile for seconds, or are all in NVIDIA's libraries.
LEFT_OUT = ("empty", "resize", "jiterator", "special.", "linalg.", "fft.", "sparse", "svd", "lu", "cholesky", "qr")
# So is `to`, whose copies do not wait.
SAMPLES = 3


def show(name, result):
    digest = hashlib.sha256()
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.numel():
            flat = (
                tensor.detach()
                .resolve_conj()
                .resolve_neg()
                .cpu()
                .flatten()
                .clone(memory_format=torch.contiguous_format)
            )
            digest.update(flat.as_strided(flat.shape, [1]).view(torch.uint8).numpy().tobytes())
    print("digest", name, digest.hexdigest()[:16], flush=True)


def operators(part, parts):
    sys.modules.setdefault("expecttest", MagicMock(TestCase=type("TestCase", (), {})))
    from torch.testing._internal.common_methods_invocations import op_db

    chosen = [op for op in op_db if op.name != "to" and not any(word in op.name for word in LEFT_OUT)]
    for number, op in list(enumerate(chosen))[part::parts]:
        dtypes = [dtype for dtype in DTYPES if op.supports_dtype(dtype, "cuda")]
        if not dtypes:
            continue
        dtype = dtypes[number % len(dtypes)]
        torch.manual_seed(number)
        samples = list(op.sample_inputs("cpu", dtype))
        for index, sample in enumerate(samples[:: max(1, len(samples) // SAMPLES)][:SAMPLES]):
            sample = sample.transform(lambda it: it.cuda() if isinstance(it, torch.Tensor) else it)
            try:
                sample = sample.noncontiguous() if index % 2 else sample
                result = op(sample.input, *sample.args, **sample.kwargs)
            except (RuntimeError, TypeError, ValueError, AssertionError) as error:
                # A few take some of their arguments on the host.
                assert "CUDA error" not in str(error), error
                continue
            show(f"{op.name}.{op.variant_test_name}:{dtype}:{index}", result)


def train(name, model, loss):
    optimiser = torch.optim.AdamW(model.parameters())
    for step in range(2):
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        value.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        show(f"{name}:loss:{step}", [value, norm])
    for key, parameter in model.named_parameters():
        show(f"{name}:{key}", [parameter, parameter.grad])


def llama():
    import transformers

    shape = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 4, "num_attention_heads": 8}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4096, **shape)).cuda()


def main(work):
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    tokens = torch.randint(4096, (16, 128)).cuda()
    if work == "llama":
        model = llama()
        train(work, model, lambda: model(tokens, labels=tokens).loss)
    elif work == "generate":
        show(
            work, llama().half().generate(tokens[:2, :16], max_new_tokens=8, do_sample=True, top_p=0.9, pad_token_id=0)
        )
    elif work == "resnet":
        import torchvision

        model, images = torchvision.models.resnet18().cuda(), torch.randn(64, 3, 224, 224).cuda()
        train(work, model, lambda: torch.nn.functional.cross_entropy(model(images), tokens[0, :64] % 1000))
    else:
        operators(*map(int, work.split("/")))


if __name__ == "__main__":
    main(sys.argv[1])
