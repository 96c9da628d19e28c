"""Correct training and inference, in the ways that people run them: `torch_healthy.py WAY`."""

import os
import sys
import tempfile
import warnings

warnings.simplefilter("ignore")
import torch  # noqa: E402
import transformers  # noqa: E402

VOCABULARY, LENGTH, STEPS = 512, 64, 6


def llama(layers=2):
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": layers, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **shape))


def texts():
    """Padded, so that attention has a mask."""
    for number in range(4 * STEPS):
        ids, mask = torch.randint(3, VOCABULARY, (LENGTH,)), torch.arange(LENGTH) < LENGTH - number
        yield {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}


def batches():
    return torch.utils.data.DataLoader(list(texts()), batch_size=4, pin_memory=True)


def trainer(**precision):
    options = {"per_device_train_batch_size": 4, "num_train_epochs": 1, "save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments(tempfile.mkdtemp(), disable_tqdm=True, **options, **precision)
    transformers.Trainer(model=llama(), args=arguments, train_dataset=list(texts())).train()


def train(model, first_scale=None):
    optimiser = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(init_scale=first_scale or 1, backoff_factor=1 / 64, enabled=bool(first_scale))
    for batch in batches():
        with torch.autocast("cuda", torch.float16, enabled=bool(first_scale)):
            loss = model(**{name: tensor.cuda(non_blocking=True) for name, tensor in batch.items()}).loss
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimiser)
        scaler.update()
    assert loss.isfinite() and (first_scale is None or scaler.get_scale() < first_scale)


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = llama()

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    one = {"devices": 1, "plugins": [lightning.fabric.plugins.environments.LightningEnvironment()]}
    lightning.Trainer(max_epochs=1, precision="16-mixed", **one, **quiet).fit(Module(), batches())


def distributed(wrap):
    store = torch.distributed.FileStore(os.path.join(tempfile.mkdtemp(), "store"), 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    train(wrap(llama().cuda()))
    torch.distributed.destroy_process_group()


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    for part in [*model.model.layers, model]:
        fully_shard(part)
    return model


def generate():
    batch = {name: tensor.cuda() for name, tensor in next(iter(batches())).items() if name != "labels"}
    options = {"do_sample": True, "top_p": 0.9, "temperature": 0.7, "pad_token_id": 0}
    llama().cuda().half().generate(**batch, max_new_tokens=4, **options)


def masks():
    scores, hidden = torch.randn(8, 8, device="cuda") - 100, torch.ones(8, 8, device="cuda").triu(1).bool()
    lowest = torch.finfo(torch.float16).min
    for masked in [
        scores.masked_fill(hidden, -torch.inf) * 0.5,
        scores.half() + hidden.half() * lowest,
        scores.masked_fill(hidden, torch.finfo(torch.float32).min).bfloat16(),
        scores.masked_fill(hidden, torch.finfo(torch.float32).min) / 0.7,
        (scores + hidden * -1e9).half(),
    ]:
        assert masked.softmax(-1).isfinite().all()


def norms():
    """Their gradients divide by zero here, and then mend the result."""
    rows = torch.zeros(4, 8, device="cuda", requires_grad=True)
    unit = torch.nn.functional.normalize(rows)
    (unit.sum() + rows.norm() + rows.std() + torch.atan2(rows, rows).sum()).backward()
    assert rows.grad.isfinite().all()


WAYS = {
    "fp16": lambda: trainer(fp16=True),
    "bf16": lambda: trainer(bf16=True),
    "skipped-steps": lambda: train(llama().cuda(), first_scale=2.0**32),
    "lightning": lightning,
    "ddp": lambda: distributed(torch.nn.parallel.DistributedDataParallel),
    "fsdp": lambda: distributed(sharded),
    "compiled": lambda: train(torch.compile(llama(1).cuda())),
    "generate": generate,
    "masks": masks,
    "norms": norms,
}
torch.manual_seed(0)
WAYS[sys.argv[1]]()
print("done")
