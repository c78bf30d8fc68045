"""The head of a language model, against all of its logits at once."""

import pytest
import torch
from torch.testing import assert_close

import formulas
from softpg.interop import torch as ops
from softpg.interop.torch import head, operators


@pytest.fixture(params=["kernels", "formulas", "whole"], autouse=True)
def small_tiles(request, monkeypatch):
    """The formulas are what other devices run. A head within one tile is taken whole."""
    if request.param == "whole":
        return
    monkeypatch.setitem(head._TILES, True, (5, 5 * 64))
    if request.param == "formulas":
        monkeypatch.setattr(operators, "has_kernels", lambda _: False)


def layer(dtype=torch.float64, words=150, width=8):
    torch.manual_seed(0)
    hidden, weight, bias = torch.randn(3, 4, width), torch.randn(words, width), torch.randn(words)
    parts = [x.to(dtype).requires_grad_() for x in (hidden, weight / width**0.5, bias)]
    return parts, torch.randint(words, (3, 4))


def with_gradients(results, parts):
    slopes = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(1)).to(results[0])
    slopes[:, 0, 0] = 0
    return [*results, *torch.autograd.grad(results, parts, [*slopes])]


def plainly(hidden, weight, bias, index, temperature=1.0):
    policy = torch.distributions.Categorical(logits=(hidden @ weight.T + bias) / temperature)
    return policy.log_prob(index), policy.entropy()


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-11), (torch.float32, 2e-5), (torch.float16, 2e-2), (torch.bfloat16, 0.15)],
)
@pytest.mark.parametrize("width", [8, 900])
def test_values_and_gradients(dtype, tolerance, width):
    parts, index = layer(dtype, width=width)
    found = with_gradients(
        ops.linear_log_softmax(*parts[:2], index, parts[2], temperature=0.7), parts
    )
    assert [x.dtype for x in found] == [torch.promote_types(dtype, torch.float32)] * 2 + [dtype] * 3
    parts = [x.detach().double().requires_grad_() for x in parts]
    expected = with_gradients(plainly(*parts, index, 0.7), parts)
    assert_close([x.double() for x in found], expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("estimator", formulas.ESTIMATORS)
def test_estimators_and_padding(estimator):
    (hidden, weight, bias), index = layer()
    counted = torch.tensor([[0, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]])
    bias.data[::2] -= 12 * (torch.arange(75) < 10)  # Below the guard's floor.
    bias.data += 0.8
    options = {"estimator": estimator, "padding_mask": counted, "temperature": 1.3}
    logits, index[2, :2] = hidden @ weight.T + bias, 2
    whole = (
        ops.selective_log_softmax(logits, index, **options),
        ops.entropy(logits, padding_mask=counted, temperature=1.3),
    )
    expected = with_gradients(whole, [hidden, weight, bias])
    hidden.data[counted == 0], index[counted == 0] = torch.nan, -100
    found = ops.linear_log_softmax(hidden, weight, index, bias, **options)
    assert_close(with_gradients(found, [hidden, weight, bias]), expected)


def test_whole_tiles_may_be_ruled_out_by_the_bias():
    parts, index = layer(words=300)
    parts[2].data[:130] = parts[2].data[192:256] = -torch.inf
    index = index % 40 + 258
    found = with_gradients(ops.linear_log_softmax(*parts[:2], index, parts[2]), parts)
    parts[2].data.clamp_(min=-1e4)
    assert_close(found, with_gradients(plainly(*parts, index), parts))


def test_a_nearly_certain_word_keeps_its_digits():
    bias = torch.zeros(150).index_fill(0, torch.tensor(100), 30).requires_grad_()
    log_prob, _ = ops.linear_log_softmax(
        torch.zeros(2), torch.zeros(150, 2), torch.tensor(100), bias
    )
    log_prob.backward()
    doubt = 149 * torch.tensor(-30.0).exp()
    assert_close([-log_prob, bias.grad[100]], [doubt, doubt], rtol=1e-5, atol=0)


def test_a_frozen_layer_no_tokens_and_autocast():
    (hidden, weight, _), index = layer(torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        log_probs, _ = ops.linear_log_softmax(hidden, weight.detach(), index)
    assert_close(log_probs, ops.linear_log_softmax(hidden.bfloat16(), weight.bfloat16(), index)[0])
    assert torch.autograd.grad(log_probs.sum(), hidden)[0].dtype == torch.float32
    for nothing in (
        ops.linear_log_softmax(hidden[:0], weight, index[:0]),
        ops.linear_log_softmax(hidden, weight, index, padding_mask=index < 0),
    ):
        assert not torch.autograd.grad(nothing[0].sum(), weight)[0].any()


def test_other_derivatives_and_compiling():
    parts, index = layer(words=70, width=2)

    def ours(hidden, weight, bias):
        return ops.linear_log_softmax(hidden, weight, index, bias)

    assert torch.autograd.gradgradcheck(ours, parts, fast_mode=True)
    assert_close(torch.func.jacfwd(ours, 2)(*parts), torch.func.jacrev(plainly, 2)(*parts, index))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled(*parts), parts), with_gradients(ours(*parts), parts))


def test_memory_does_not_follow_tokens_times_words(monkeypatch):
    monkeypatch.setitem(head._TILES, True, (128, 2**15))
    hidden, weight = (
        torch.randn(1024, 4, requires_grad=True),
        torch.randn(4096, 4, requires_grad=True),
    )
    with torch.profiler.profile(profile_memory=True) as profile:
        sum(ops.linear_log_softmax(hidden, weight, torch.zeros(1024).long())).sum().backward()
    held = torch.tensor([x.self_cpu_memory_usage for x in profile.events()]).cumsum(0)
    assert 0 < held.max() < 4 * 1024 * 4096 / 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": torch.zeros(8, 150)}, r"weight must have shape \[words, width\]"),
        ({"bias": torch.zeros(3)}, r"bias must have shape \(150,\)"),
        ({"index": torch.full((3, 4), -100)}, "index must be from 0 to 149"),
        ({"index": torch.zeros(3, 4)}, "index must be integers"),
        ({"hidden": torch.zeros(3, 4, 8).long()}, "hidden must be floats"),
        ({"temperature": 0}, "temperature"),
        ({"estimator": "atl"}, "Did you mean 'alt'"),
    ],
)
def test_bad_input(change, message):
    (hidden, weight, bias), index = layer()
    given = {"hidden": hidden, "weight": weight, "bias": bias, "index": index}
    with pytest.raises((TypeError, ValueError), match=message):
        ops.linear_log_softmax(**given | change)


@pytest.mark.parametrize("tokens", [1, 3, 33])
def test_few_tokens_and_many_words(monkeypatch, tokens):
    monkeypatch.setitem(head._TILES, True, (1024, 2**21))
    torch.manual_seed(0)
    parts = torch.randn(tokens, 300), torch.randn(8193, 300) / 17, torch.randn(8193)
    index, results = torch.randint(8193, (tokens,)), []
    for function, dtype in ((ops.linear_log_softmax, torch.float32), (plainly, torch.float64)):
        hidden, weight, bias = (x.to(dtype, copy=True).requires_grad_() for x in parts)
        found = function(hidden=hidden, weight=weight, index=index, bias=bias)
        gradients = torch.autograd.grad(sum(found).sum(), [hidden, weight, bias])
        results.append([x.double() for x in (*found, *gradients)])
    assert_close(*results, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("create_graph", [False, True])
def test_tied_embeddings(create_graph):
    (_, weight, bias), index = layer()
    hidden = weight[index.flip(0)].tanh()
    found, expected = (
        torch.autograd.grad(x[0].sum() + x[1].sum(), weight, None, True, create_graph)
        for x in (
            ops.linear_log_softmax(hidden, weight, index, bias),
            plainly(hidden, weight, bias, index),
        )
    )
    assert_close(found, expected)


def test_results_may_be_changed_in_place():
    parts, index = layer()
    found = [x.mul_(2) for x in ops.linear_log_softmax(*parts[:2], index, parts[2])]
    expected = [2 * x for x in plainly(*parts, index)]
    assert_close(with_gradients(found, parts), with_gradients(expected, parts))
