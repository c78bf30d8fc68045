"""Teaches distilgpt2 to avoid the letter e, by REINFORCE with a leave-one-out baseline.

Needs PyTorch and transformers, and downloads the model (350 MB) from huggingface.co.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from softpg.interop.torch import group_advantages, policy_loss, reward_to_go, sample

MODEL = "distilbert/distilgpt2"
PROMPT = "My day was"
GROUP, LENGTH = 16, 10


def token_rewards(tokenizer) -> torch.Tensor:
    """A word without an e earns 1, and any token with one costs 1."""
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return torch.tensor(
        [-1.0 if "e" in text.lower() else float(text.strip().isalpha()) for text in texts]
    )


@torch.no_grad()
def complete(model, prompts: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    tokens, cache = [prompts], None
    for _ in range(LENGTH):
        output = model(tokens[-1], past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        tokens.append(sample(output.logits[:, -1:], generator))
    return torch.cat(tokens, dim=1)


def train(updates: int) -> list[float]:
    """The mean reward per token before each update."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()  # Dropout would change the policy.
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-5, fused=True)
    generator, payoffs = torch.Generator().manual_seed(0), token_rewards(tokenizer)
    prompts = torch.tensor([tokenizer.encode(PROMPT)] * GROUP)
    history = []
    for update in range(updates):
        texts = complete(model, prompts, generator)
        actions = texts[:, 1:]  # The logits at one position choose the token at the next.
        generated = (torch.arange(actions.shape[1]) >= prompts.shape[1] - 1).expand_as(actions)
        to_go = reward_to_go(payoffs[actions], 0.9, mask=generated, axis=1)
        advantages = group_advantages(to_go, axis=0)
        loss = policy_loss(model(texts[:, :-1]).logits, actions, advantages, padding_mask=generated)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(payoffs[actions][generated].mean().item())
        print(f"{update:3}  reward {history[-1]:5.2f}  {tokenizer.decode(texts[0])!r}", flush=True)
    return history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=40)
    train(parser.parse_args().updates)
