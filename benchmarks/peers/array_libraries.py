"""The array kernels in SciPy, PyTorch and JAX. Each table maps a kernel to its function."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special

jax.config.update("jax_enable_x64", True)
_generator, _key = np.random.default_rng(0), jax.random.key(0)


def _scipy_score(logits, actions, advantages):
    gradient = special.softmax(logits, axis=1)
    gradient *= -advantages[:, None]
    gradient[np.arange(len(actions)), actions] += advantages
    return gradient


def _scipy_tabular(table, states, actions, advantages):
    gradient = np.zeros_like(table)
    np.add.at(gradient, states, _scipy_score(table[states], actions, advantages))
    return gradient


SCIPY = {
    "softmax": lambda z: special.softmax(z, axis=1),
    "masked_softmax": lambda z, mask: special.softmax(np.where(mask, z, -np.inf), axis=1),
    "log_softmax": lambda z: special.log_softmax(z, axis=1),
    "sample": lambda z: (special.softmax(z, axis=1).cumsum(1) < _generator.random((len(z), 1))).sum(
        1
    ),
    "logit_gradient": _scipy_score,
    "tabular_gradient": _scipy_tabular,
    "linear_gradient": lambda w, x, *seen: x.T @ _scipy_score(x @ w, *seen),
}


def _torch_score(logits, actions, advantages):
    column = advantages[:, None]
    return torch.softmax(logits, 1).mul_(-column).scatter_add_(1, actions[:, None], column)


def _torch_sample(logits):
    uniforms = torch.rand(len(logits), 1, dtype=logits.dtype)
    return torch.searchsorted(torch.softmax(logits, 1).cumsum_(1), uniforms)[:, 0]


TORCH = {
    "softmax": lambda z: torch.softmax(z, 1),
    "masked_softmax": lambda z, mask: torch.softmax(torch.where(mask, z, -torch.inf), 1),
    "log_softmax": lambda z: torch.log_softmax(z, 1),
    "sample": _torch_sample,
    "logit_gradient": _torch_score,
    "tabular_gradient": lambda t, s, *seen: torch.zeros_like(t).index_add_(
        0, s, _torch_score(t.index_select(0, s), *seen)
    ),
    "linear_gradient": lambda w, x, *seen: x.T @ _torch_score(x @ w, *seen),
}


def _jax_score(logits, actions, advantages):
    taken = jax.nn.one_hot(actions, logits.shape[1], dtype=logits.dtype)
    return advantages[:, None] * (taken - jax.nn.softmax(logits))


def _jax_sample(logits, key=_key):
    uniforms = jax.random.uniform(key, (len(logits), 1), logits.dtype)
    return (jax.nn.softmax(logits).cumsum(1) < uniforms).sum(1)


JAX = {
    name: jax.jit(function)
    for name, function in {
        "softmax": jax.nn.softmax,
        "masked_softmax": lambda z, mask: jax.nn.softmax(z, where=mask),
        "log_softmax": jax.nn.log_softmax,
        "sample": _jax_sample,
        "logit_gradient": _jax_score,
        "tabular_gradient": lambda t, s, *seen: (
            jnp.zeros_like(t).at[s].add(_jax_score(t[s], *seen))
        ),
        "linear_gradient": lambda w, x, *seen: x.T @ _jax_score(x @ w, *seen),
    }.items()
}
