"""ALT and "guarded" on log-probabilities, however they were made."""

import pytest
import torch
from torch.distributions import Categorical
from torch.testing import assert_close

import formulas
from softpg.interop import torch as ops

GENERATOR = torch.Generator().manual_seed(0)
LOGITS, ADVANTAGES = torch.randn(6, 5, generator=GENERATOR), torch.randn(6, generator=GENERATOR)
ACTIONS, LEGAL, ALL = torch.tensor([0, 1, 2, 3, 1, 0]), torch.arange(5) < 4, torch.arange(5) < 5


def filled(z):
    logs = z.log_softmax(-1).clone()
    logs[:, 4] = -torch.inf
    return logs


# What is passed as logits, the actions that it leaves legal, and its scale.
FORMS = {
    "log_softmax": (lambda z: z.log_softmax(-1), ALL, 1),
    "categorical": (lambda z: Categorical(logits=z).logits, ALL, 1),
    "logsumexp": (lambda z: z - z.logsumexp(-1)[:, None], ALL, 1),
    "by hand": (lambda z: z - z.exp().sum(-1, keepdim=True).log(), ALL, 1),
    "log of softmax": (lambda z: z.softmax(-1).log(), ALL, 1),
    "less the greatest": (lambda z: z - z.max(-1, keepdim=True).values, ALL, 1),
    "less amax": (lambda z: z - z.amax(1, keepdim=True), ALL, 1),
    "transposed": (lambda z: z.T.log_softmax(0).T, ALL, 1),
    "rows sliced": (lambda z: torch.cat([z, z]).log_softmax(-1)[:6], ALL, 1),
    "actions sliced": (lambda z: z.log_softmax(-1)[:, :4], LEGAL, 1),
    "scaled": (lambda z: z.log_softmax(-1) / 0.5, ALL, 2),
    "cast": (lambda z: z.log_softmax(-1).bfloat16().double(), ALL, 1),
    "masked before": (lambda z: z.masked_fill(~LEGAL, -torch.inf).log_softmax(-1), LEGAL, 1),
    "masked after": (lambda z: torch.where(LEGAL, z.log_softmax(-1), -1e8), LEGAL, 1),
    "masked in place": (filled, LEGAL, 1),
}


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def gradient(form, estimator, compiling="nothing", logits=LOGITS, **options):
    def loss(given):
        return -6 * ops.policy_loss(given, ACTIONS, ADVANTAGES, estimator=estimator, **options)

    z = logits.clone().requires_grad_()
    if compiling == "both":
        value = compiled(lambda z: loss(form(z)))(z)
    else:
        made = (compiled(form) if compiling == "model" else form)(z)
        value = (compiled(loss) if compiling == "loss" else loss)(made)
    return torch.autograd.grad(value, z)[0]


def centred_alt(legal):
    return ADVANTAGES[:, None] * (torch.eye(5)[ACTIONS] - legal / legal.sum())


CASES = [(name, "nothing") for name in FORMS]
CASES += [(name, "both") for name in ("categorical", "actions sliced", "masked in place")]
CASES += [(name, "loss") for name in ("actions sliced", "masked after")]
CASES += [(name, "model") for name in ("log_softmax", "scaled", "cast", "actions sliced")]


@pytest.mark.parametrize(("name", "compiling"), CASES)
def test_alt_passes_through_and_guarded_is_refused(name, compiling):
    form, legal, scale = FORMS[name]
    found = gradient(form, "alt", compiling)
    assert_close(found, scale * centred_alt(legal), rtol=0, atol=2e-2 if name == "cast" else 1e-6)
    with pytest.raises(ValueError, match="these logits are normalised"):
        gradient(form, "guarded", compiling)


@pytest.mark.parametrize("name", ["masked before", "masked after", "less the greatest"])
def test_alt_on_other_output_of_a_compiled_model(name):
    form, legal, _ = FORMS[name]
    assert_close(gradient(form, "alt", "model"), centred_alt(legal))


def test_a_mask_and_a_temperature_as_arguments():
    found = gradient(FORMS["log_softmax"][0], "alt", mask=LEGAL, temperature=2.0)
    assert_close(found, centred_alt(LEGAL) / 2)


@pytest.mark.parametrize(
    "form",
    [
        lambda z: Categorical(probs=z.softmax(-1)).logits,
        lambda z: (z.softmax(-1) + 1e-8).log(),
        lambda z: z.log_softmax(-1).clamp(min=-2),
    ],
)
def test_a_floor_is_refused(form):
    with pytest.raises(ValueError, match="clamped or have a floor"):
        gradient(form, "alt")


@pytest.mark.parametrize("estimator", ["alt", "guarded"])
@pytest.mark.parametrize(
    ("logits", "compiling"),
    [
        *((LOGITS.log_softmax(-1), each) for each in ("nothing", "both", "loss")),
        (LOGITS, "model"),
        (LOGITS - 9, "model"),
        (torch.full((6, 5), -3.0), "model"),
    ],
)
def test_raw_logits_keep_their_gradient_whatever_they_hold(logits, compiling, estimator):
    expected = formulas.logit_gradient(logits, ACTIONS, ADVANTAGES, estimator)
    found = gradient(lambda z: z * 1, estimator, compiling, logits)
    assert_close(found, torch.tensor(expected).float())


def test_a_normalisation_before_a_layer_does_not_count():
    z = LOGITS.clone().requires_grad_()
    logits = z.log_softmax(-1) @ torch.eye(5)
    loss = -6 * ops.policy_loss(logits, ACTIONS, ADVANTAGES, estimator="alt")
    assert_close(torch.autograd.grad(loss, logits)[0], ADVANTAGES[:, None] * torch.eye(5)[ACTIONS])


@pytest.mark.parametrize("create_graph", [False, True])
def test_padding_and_second_derivatives(create_graph):
    z, counted = LOGITS.clone().requires_grad_(), torch.arange(6) > 0
    logits = torch.where(counted[:, None], z.log_softmax(-1), torch.nan)
    logs = ops.selective_log_softmax(logits, ACTIONS, estimator="alt", padding_mask=counted)
    found = torch.autograd.grad(logs @ ADVANTAGES, z, create_graph=create_graph)[0]
    assert_close(found, centred_alt(ALL) * counted[:, None])
