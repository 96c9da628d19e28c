"""A few training steps of a small `transformers` model, built from a config: `training.py eager|compiled|graphs`."""

import sys

import torch
import transformers

mode = sys.argv[1]
torch.manual_seed(0)
config = transformers.GPT2Config(
    vocab_size=1024, n_positions=128, n_embd=256, n_layer=4, n_head=4, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0
)
config.use_cache = False
model = transformers.GPT2LMHeadModel(config).cuda()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
tokens = torch.randint(1024, (8, 128)).cuda()
forward = model if mode == "eager" else torch.compile(model, mode="reduce-overhead" if mode == "graphs" else None)


def step():
    with torch.autocast("cuda", torch.bfloat16):
        loss = forward(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()


losses = [step() for _ in range(8)]
print("learns" if losses[-1] < losses[0] else losses)
