"""Set SOFTPG_TEST_DEVICE, to "cuda" for one, to run the comparisons on that device too."""

import os

import numpy as np
import pytest
import torch
from scipy import stats
from torch.autograd import forward_ad
from torch.testing import assert_close

import formulas
import softpg as pg
from softpg.interop import torch as ops
from softpg.interop.torch import direct, operators

DEVICE = os.environ.get("SOFTPG_TEST_DEVICE", "cpu")


@pytest.fixture(params=[5, 70])
def batch(request):
    torch.manual_seed(0)
    shape = (3, 4, request.param)
    logits, actions = torch.randn(shape, dtype=torch.float64), torch.randint(shape[-1], shape[:2])
    mask = (torch.rand(shape) < 0.7).scatter(-1, actions[..., None], True)
    counted = torch.tensor([[1, 1, 1, 0], [0, 1, 1, 1], [1, 1, 0, 0]])
    advantages, noise = torch.randn(2, *shape[:2], dtype=torch.float64)
    old = ops.selective_log_softmax(logits, actions, mask=mask, temperature=0.7) + 0.3 * noise
    return (
        logits,
        actions,
        advantages,
        old,
        {"mask": mask, "padding_mask": counted, "temperature": 0.7},
    )


def functions(actions, advantages, old, options, estimator="reg"):
    return {
        "log_prob": lambda z: ops.selective_log_softmax(z, actions, estimator=estimator, **options),
        "entropy": lambda z: ops.entropy(z, **options),
        "policy": lambda z: ops.policy_loss(z, actions, advantages, estimator=estimator, **options),
        "ppo": lambda z: ops.ppo_loss(z, actions, advantages, old, estimator=estimator, **options),
    }


def value_and_gradient(function, logits):
    logits = logits.clone().requires_grad_()
    value = function(logits)
    return value, torch.autograd.grad(value.sum(), logits)[0]


def test_values_are_pytorchs(batch):
    logits, actions, advantages, old, options = batch
    counted = options["padding_mask"].bool()
    policy = torch.distributions.Categorical(
        logits=(logits / 0.7).masked_fill(~options["mask"], -torch.inf)
    )
    logs = policy.log_prob(actions)
    ratios = (logs - old).exp()
    expected = {
        "log_prob": logs * counted,
        "entropy": policy.entropy() * counted,
        "policy": -(advantages * logs)[counted].mean(),
        "ppo": -torch.min(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages)[counted].mean(),
    }
    assert_close({name: f(logits) for name, f in functions(*batch[1:]).items()}, expected)


def test_gradcheck(batch):
    logits = batch[0].requires_grad_()
    for function in functions(*batch[1:]).values():
        assert torch.autograd.gradcheck(function, logits, fast_mode=logits.shape[-1] > 5)
        assert torch.autograd.gradgradcheck(function, logits, fast_mode=True)


@pytest.mark.parametrize("estimator", formulas.ESTIMATORS)
def test_each_estimators_gradient(batch, estimator):
    logits, actions, advantages, old, options = batch
    share = options["padding_mask"].double() / options["padding_mask"].sum()
    plain = formulas.logit_gradient(logits, actions, advantages, estimator, options["mask"], 0.7)
    made = functions(*batch[1:], estimator)
    ratios = (made["log_prob"](logits) - old).exp()
    free = torch.where(advantages > 0, ratios < 1.2, ratios > 0.8)
    for function, weights in [
        (made["policy"], -share),
        (
            lambda z: -made["policy"](z),
            share,
        ),  # The guard reads the advantage, not the loss's sign.
        (made["ppo"], -share * ratios * free),
        (lambda z: -(made["log_prob"](z) * advantages * share), -share),
    ]:
        assert_close(
            value_and_gradient(function, logits)[1], weights[..., None] * torch.tensor(plain)
        )


def test_forward_mode_and_torch_func(batch):
    logits, direction = batch[0], torch.randn_like(batch[0])
    for function in functions(*batch[1:]).values():
        expected = value_and_gradient(function, logits)[1]
        assert_close(torch.func.grad(lambda z, f=function: f(z).sum())(logits), expected)
        assert_close(
            torch.func.jvp(function, (logits,), (direction,))[1].sum(), (expected * direction).sum()
        )
    with pytest.raises(NotImplementedError, match="backward"):
        torch.func.grad(functions(*batch[1:], "alt")["policy"])(logits)


def with_dual(function, point, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(point, direction))).tangent


@pytest.mark.parametrize(
    "derivative",
    [
        lambda f, x, v: torch.func.jvp(f, (x,), (v,))[1],
        lambda f, x, v: (torch.func.grad(f)(x) * v).sum(),
        with_dual,
    ],
    ids=["jvp", "grad", "dual"],
)
def test_compiled_derivatives_of_every_operator(derivative):
    torch.manual_seed(0)
    point, direction = (torch.randn(3, 4, dtype=torch.float64) for _ in range(2))
    actions, weights, mask = torch.arange(3), torch.randn(3), torch.tensor([1, 1, 1, 0])

    def everything(x):
        to_go = ops.reward_to_go(x, 0.9, axis=1) + ops.gae(x, x * x, x.sin(), 0.9, 0.8, axis=1)
        return (
            ops.policy_loss(x, actions, weights, mask=mask)
            + ops.entropy(x).sum()
            + ops.group_advantages(to_go, axis=0).square().sum()
        )

    torch.compiler.reset()
    compiled = torch.compile(derivative, backend="aot_eager", fullgraph=True)
    expected = (everything(point + 1e-6 * direction) - everything(point - 1e-6 * direction)) / 2e-6
    assert_close(compiled(everything, point, direction), expected)
    with pytest.raises(NotImplementedError, match="backward"):
        torch.compile(derivative, backend="aot_eager")(
            lambda x: ops.policy_loss(x, actions, weights, estimator="alt"), point, direction
        )


@pytest.mark.parametrize("function", [ops.entropy, ops.reward_to_go, ops.group_advantages])
def test_tangents_from_outside_compiled_code_are_refused(function):
    compiled, point = torch.compile(function, backend="aot_eager"), torch.ones(3)
    compiled(point)
    with pytest.raises(NotImplementedError, match="compile the whole derivative"):
        with_dual(compiled, point, torch.ones(3))


def test_compiled_code_checks_a_mask_of_numbers():
    entropy = torch.compile(ops.entropy, backend="aot_eager", fullgraph=True)
    with pytest.raises(ValueError, match="mask must be true or false"):
        entropy(torch.zeros(3), mask=torch.tensor([0, 0, -torch.inf]))


def test_inference_mode_and_a_default_device():
    logits, rewards = torch.zeros(3, 2, requires_grad=True), torch.ones(3)
    with torch.inference_mode(), torch.device("meta"):
        actions, to_go = ops.sample(logits), ops.reward_to_go(rewards)
        with pytest.raises(ValueError, match="meta device"):
            ops.reward_to_go(rewards, mask=torch.ones(3, dtype=torch.bool))
    assert to_go.tolist() == [3, 2, 1]
    with torch.device("meta"):
        (-3 * ops.policy_loss(logits, actions, to_go)).backward()
    assert_close(logits.grad, to_go[:, None] * (torch.eye(2)[actions] - 0.5))


@pytest.mark.parametrize("vector_mask", [False, True])
def test_padding_may_hold_anything(batch, vector_mask):
    logits, actions, advantages, old, options = batch
    if vector_mask:
        options["mask"], actions = torch.arange(logits.shape[-1]) > 0, actions.clamp(min=1)
    expected = [
        value_and_gradient(f, logits) for f in functions(actions, advantages, old, options).values()
    ]
    padding = options["padding_mask"] == 0
    logits[padding], actions[padding], advantages[padding], old[padding] = (
        np.nan,
        -100,
        np.nan,
        -np.inf,
    )
    if not vector_mask:
        options["mask"][padding] = False
    made = functions(actions, advantages, old, options)
    assert_close([value_and_gradient(f, logits) for f in made.values()], expected)


@pytest.mark.parametrize("estimator", formulas.ESTIMATORS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float16, 2e-3), (torch.float32, 1e-5)]
)
@pytest.mark.parametrize("has_kernels", [True, False])
def test_other_types_and_devices(batch, estimator, dtype, tolerance, has_kernels, monkeypatch):
    if not has_kernels:  # The formulas, which are what other devices run.
        monkeypatch.setattr(
            operators, "has_kernels", lambda z: z.dtype == torch.float64 and z.is_cpu
        )
    logits, *seen, options = batch
    logits = logits.to(dtype)
    moved = {name: x.to(DEVICE) if torch.is_tensor(x) else x for name, x in options.items()}
    others = functions(*(x.to(DEVICE) for x in seen), moved, estimator)
    for name, function in functions(*seen, options, estimator).items():
        result = value_and_gradient(others[name], logits.to(DEVICE))
        assert result[1].dtype == dtype
        expected = value_and_gradient(function, logits.double())
        assert_close(
            [x.cpu().double() for x in result], list(expected), atol=tolerance, rtol=tolerance
        )
    drawn = [
        ops.sample(z, torch.Generator().manual_seed(1), mask=o["mask"]).cpu()
        for z, o in ((logits.to(DEVICE), moved), (logits.double(), options))
    ]
    assert_close(*drawn)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_direct_way_gives_what_the_general_one_does(batch, dtype, monkeypatch):
    logits, actions, advantages, old, options = batch
    old[0, 0] = -1e4 if advantages[0, 0] > 0 else 1e4  # Its ratio is out of a float's range.
    made = functions(actions, advantages, old, options | {"padding_mask": None}).values()
    results = [value_and_gradient(f, logits.to(dtype)) for f in made]
    assert all("Scored" in value.grad_fn.name() for value, _ in results)
    if dtype == torch.float64:
        small_logits = logits.clone().requires_grad_()
        assert all(torch.autograd.gradgradcheck(f, small_logits, fast_mode=True) for f in made)
    monkeypatch.setattr(direct, "_found", lambda *_: None)
    assert_close(results, [value_and_gradient(f, logits.to(dtype)) for f in made])


@pytest.mark.parametrize(
    "function",
    [
        lambda z, a: ops.selective_log_softmax(z, a),
        lambda z, a: ops.selective_log_softmax(z.bfloat16(), a).float(),
        lambda z, a: ops.selective_log_softmax(z, a, estimator="guarded", padding_mask=a > 0),
        lambda z, a: ops.selective_log_softmax(z, torch.stack([a, a // 2], 1)),
        lambda z, a: ops.entropy(z),
        lambda z, a: ops.entropy(z, padding_mask=a > 0),
        lambda z, a: ops.policy_loss(z, a, a - 5.0),
        lambda z, a: ops.linear_log_softmax(z, torch.eye(60).repeat(700, 1), a)[0],
        lambda z, a: ops.gae(z, z**2, -z, 0.9, 0.8, axis=0),
        lambda z, a: ops.reward_to_go(z, 0.9, axis=1),
        lambda z, a: ops.group_advantages(z, axis=0),
    ],
)
def test_a_batch_of_backward_passes(function):
    logits = torch.randn(3, 60, generator=torch.Generator().manual_seed(0))
    each, together = (
        torch.autograd.functional.jacobian(
            lambda z: function(z, torch.tensor([0, 7, 59])), logits, vectorize=vectorize
        )
        for vectorize in (False, True)
    )
    assert each.any()
    assert_close(together, each, atol=1e-5, rtol=1e-2)


def test_buffers_that_are_reused_before_the_backward_pass():
    logits, index = torch.zeros(1, 4, requires_grad=True), torch.tensor([1])
    mask, advantages = torch.ones(1, 4, dtype=torch.bool), torch.ones(1)
    loss, entropy = ops.policy_loss(logits, index, advantages), ops.entropy(logits, mask=mask)
    index[0], advantages[0], mask[0, 0] = 3, 5, False
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, logits, create_graph=True)
    assert torch.autograd.grad(loss, logits)[0].tolist() == [[0.25, -0.75, 0.25, 0.25]]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        entropy.sum().backward()


@pytest.mark.parametrize("actions", [2, 60])
def test_the_gradient_of_a_near_certain_action_keeps_its_digits(actions):
    logits = torch.zeros(actions).index_fill(0, torch.tensor(0), 40).requires_grad_()
    (found,) = torch.autograd.grad(ops.selective_log_softmax(logits, torch.tensor(0)), logits)
    assert found[0].item() == pytest.approx((actions - 1) * np.exp(-40), rel=1e-5, abs=0)


def test_a_hook_on_the_logits_runs_once_when_the_graph_is_kept():
    logits = torch.zeros(2, requires_grad=True)
    logits.register_hook(lambda gradient: 2 * gradient)
    found = ops.selective_log_softmax(logits, torch.tensor(0))
    assert torch.autograd.grad(found, logits, create_graph=True)[0].tolist() == [1, -1]


def test_a_discount_in_half_precision():
    gamma = torch.tensor(0.5, dtype=torch.bfloat16)
    assert ops.reward_to_go(torch.ones(3), gamma).tolist() == [1.75, 1.5, 1]


def test_sampling():
    logits = torch.tensor([0.5, -1, 2, 9]).expand(100_000, 4)
    mask, generator = torch.tensor([1, 1, 1, 0]), torch.Generator().manual_seed(0)
    drawn = ops.sample(logits, generator, mask=mask)
    assert stats.chisquare(drawn.bincount(), 100_000 * formulas.probs([0.5, -1, 2])).pvalue > 0.001
    assert not torch.equal(drawn, ops.sample(logits, generator, mask=mask))
    assert torch.equal(drawn, ops.sample(logits, generator.manual_seed(0), mask=mask))


def test_a_vocabulary_wide_slice():
    logits, tokens = torch.randn(2, 4, 150_000), torch.randint(150_000, (2, 3))
    ours = value_and_gradient(lambda z: ops.selective_log_softmax(z[:, :-1], tokens), logits)
    exact = value_and_gradient(
        lambda z: z[:, :-1].log_softmax(-1).gather(-1, tokens[..., None])[..., 0], logits.double()
    )
    assert_close([x.double() for x in ours], list(exact), atol=0, rtol=2e-6)


@pytest.fixture(params=[0, 1])
def series(request):
    torch.manual_seed(0)
    numbers, (terminated, truncated, skipped) = (
        torch.randn(3, 9, 6, dtype=torch.float64),
        torch.rand(3, 9, 6) < 0.2,
    )
    return numbers, {
        "terminated": terminated,
        "truncated": truncated,
        "mask": ~skipped,
        "axis": request.param,
    }


def both_returns(module, options):
    return lambda x: (
        module.reward_to_go(x[0], 0.9, next_values=x[2], **options)
        + 2 * module.gae(*x, 0.9, 0.7, **options)
    )


def test_returns(series):
    numbers, options = series
    assert_close(
        both_returns(ops, options)(numbers).numpy(), both_returns(pg, options)(numbers.numpy())
    )
    assert torch.autograd.gradcheck(both_returns(ops, options), numbers.requires_grad_())
    for baseline in ("mean", "leave_one_out"):
        expected = pg.group_advantages(numbers.detach(), baseline, axis=1)
        assert_close(ops.group_advantages(numbers.detach(), baseline, axis=1).numpy(), expected)
        scored = torch.arange(6) < torch.arange(9)[:, None]  # From none of a group to all.
        scores = numbers[0].detach().masked_fill(~scored, np.nan)
        expected = pg.group_advantages(scores, baseline, mask=scored, axis=1)
        assert_close(ops.group_advantages(scores, baseline, mask=scored, axis=1).numpy(), expected)


def test_the_derivative_in_gamma():
    gamma = torch.tensor(0.5, requires_grad=True)
    ops.reward_to_go(torch.tensor([1.0, 2, 4]), gamma)[0].backward()
    assert gamma.grad == 2 + 2 * 0.5 * 4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-2), (torch.float32, 1e-5)])
def test_returns_in_other_types_and_devices(series, dtype, tolerance):
    numbers, options = series
    numbers[:, ~options["mask"]] = numbers[2, options["terminated"]] = np.nan
    moved = {name: x.to(DEVICE) if torch.is_tensor(x) else x for name, x in options.items()}
    result = value_and_gradient(both_returns(ops, moved), numbers.to(DEVICE, dtype))
    expected = value_and_gradient(both_returns(ops, options), numbers)
    assert_close([x.cpu().double() for x in result], list(expected), atol=tolerance, rtol=tolerance)


def test_one_compiled_graph_holds_them_all():
    torch.manual_seed(0)
    actions, rewards = torch.randint(60, (3, 7), device=DEVICE), torch.randn(3, 7, device=DEVICE)
    counted = rewards > -1

    def loss(logits):
        to_go = ops.reward_to_go(rewards + logits[..., 0], 0.9, mask=counted, axis=1)
        advantages = ops.group_advantages(ops.gae(rewards, to_go, to_go, 0.9, 0.5, axis=1), axis=0)
        old = ops.selective_log_softmax(
            logits, ops.sample(logits + 99 * (torch.arange(60, device=DEVICE) == 3))
        )
        return (
            ops.policy_loss(logits, actions, advantages, estimator="guarded", padding_mask=counted)
            + ops.ppo_loss(logits, actions, advantages, old, estimator="alt")
            + (ops.entropy(logits) + to_go + old).mean()
        )

    logits = torch.randn(3, 7, 60, device=DEVICE)
    assert_close(
        value_and_gradient(torch.compile(loss, fullgraph=True), logits),
        value_and_gradient(loss, logits),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z, a: ops.selective_log_softmax(z, a + 3), "index must be from 0 to 2"),
        (lambda z, a: ops.selective_log_softmax(z, a.float()), "index must be integers"),
        (lambda z, a: ops.policy_loss(z, a, z[:, :1]), r"advantages must have shape \(2,\)"),
        (lambda z, a: ops.policy_loss(z, a, a, estimator="atl"), "Did you mean 'alt'"),
        (lambda z, a: ops.entropy(z, mask=z > 1), "no legal action in row 0"),
        (lambda z, a: ops.entropy(z, mask=z - torch.inf), "mask must be true or false"),
        (lambda z, a: ops.entropy(z, temperature=0), "temperature"),
        (lambda z, a: ops.sample(z / 0), "row 0"),
        (lambda z, a: ops.reward_to_go(z), "axis is needed"),
        (lambda z, a: ops.reward_to_go(z, 1.5, axis=0), "gamma"),
        (lambda z, a: ops.reward_to_go(z, truncated=z == 0, axis=0), "next_values is needed"),
        (lambda z, a: ops.group_advantages(z / 0, axis=0), "left out with mask="),
        (lambda z, a: ops.group_advantages(z, mask=z[0] == 0, axis=0), "axes of returns"),
        (lambda z, a: ops.group_advantages(z[:1], axis=0), "needs other returns"),
    ],
)
def test_bad_input(dtype, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(
            torch.zeros(2, 3, dtype=dtype, device=DEVICE),
            torch.zeros(2, dtype=torch.int64, device=DEVICE),
        )
