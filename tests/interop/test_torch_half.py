"""The kernels on numbers of 16 bits."""

import tracemalloc

import pytest
import torch
from torch.testing import assert_close

from softpg.interop import torch as ops
from softpg.interop.torch.operators import run

HALVES = [torch.bfloat16, torch.float16]


@pytest.mark.parametrize("dtype", HALVES)
def test_every_number_is_read_exactly(dtype):
    numbers = torch.arange(-(2**15), 2**15).short().view(dtype)
    tops = run("row_sums", numbers[:, None], None, 1.0, False)[0]
    assert_close(tops, numbers.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", HALVES)
def test_results_round_as_in_pytorch(dtype):
    """Every number, the ties between neighbours, the floats beside those, and random bits."""
    exact = torch.arange(2**15).short().view(dtype).float()
    ties = (exact[:-1].double() + exact[1:].double()).div(2).float()
    noise = torch.randint(-(2**31), 2**31, (200_000,), generator=torch.Generator().manual_seed(0))
    beside = [ties.nextafter(torch.tensor(end)) for end in (0.0, torch.inf)]
    edges = torch.tensor([65519.0, 65520, 65536, 3.4e38])
    numbers = torch.cat([exact, ties, *beside, edges, noise.int().view(torch.float32)])
    numbers = torch.cat([numbers, -numbers])
    zeros = torch.zeros_like(numbers)
    found = run(
        "weigh_exponentials", zeros[:, None].to(dtype), zeros, numbers, zeros, None, 1.0, None
    )
    assert_close(found[:, 0], numbers.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("actions", [3, 47, 48, 1001, 50_257])
@pytest.mark.parametrize("estimator", ["reg", "guarded"])
def test_only_the_last_rounding_differs_from_float32(dtype, actions, estimator):
    torch.manual_seed(0)
    whole = (4 * torch.randn(2, 3 if actions > 2000 else 71, actions + 2)).to(dtype)
    for logits in (
        whole[:, :-1, 1:-1],
        whole[..., :-2].contiguous(),
        whole[..., :-2].mT.contiguous().mT,
    ):
        taken, advantages = logits.argmax(-1), torch.randn(logits.shape[:-1])
        mask = (torch.rand(logits.shape) < 0.8).scatter(-1, taken[..., None], True)
        results = []
        for z in (logits.detach().requires_grad_(), logits.float().requires_grad_()):
            loss = ops.policy_loss(z, taken, advantages, estimator=estimator, mask=mask)
            entropy = ops.entropy(z, temperature=0.7)
            gradients = [torch.autograd.grad(x.sum(), z)[0].to(dtype) for x in (loss, entropy)]
            drawn = ops.sample(z, torch.Generator().manual_seed(1))
            results.append([loss, entropy.to(dtype), *gradients, drawn])
        assert_close(*results, rtol=0, atol=0)


def test_no_temporary_is_the_size_of_the_logits():
    logits = torch.randn(8, 9, 20_000).bfloat16()[:, :-1].requires_grad_()
    for index in (torch.zeros(8, 8).long(), torch.zeros(8, 8, 5).long()):
        with torch.profiler.profile(profile_memory=True) as profile:
            tracemalloc.start()  # It sees NumPy's memory, and the profiler PyTorch's.
            torch.autograd.grad(ops.selective_log_softmax(logits, index).sum(), logits)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 1.2 * logits.nbytes
        assert max(event.cpu_memory_usage for event in profile.events()) < logits.nbytes / 20


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("estimator", ["reg", "alt"])
def test_an_unchanged_policy_has_a_ratio_of_1(dtype, estimator):
    torch.manual_seed(0)
    logits = (2 * torch.randn(64, 3000)).to(dtype).requires_grad_()
    actions, advantages = ops.sample(logits), torch.randn(64)
    old = ops.selective_log_softmax(logits.detach(), actions)
    clipped = ops.ppo_loss(logits, actions, advantages, old, clip=1e-4, estimator=estimator)
    plain = ops.policy_loss(logits, actions, advantages, estimator=estimator)
    assert_close(clipped, -advantages.mean())
    assert_close(*(torch.autograd.grad(x, logits) for x in (clipped, plain)), rtol=0, atol=0)
