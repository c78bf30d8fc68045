"""A language model's last layer and its softmax, a tile of tokens × words at a time."""

import contextlib
import platform
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softpg.interop.torch import dispatch, formulas, operators, policy, sums
from softpg.interop.torch.arguments import checked, checked_temperature, flags, is_transformed
from softpg.interop.torch.sums import Sums
from softpg.interop.torch.tensors import empty_result, put, save, taken, widened

Maybe = Tensor | None

# A tile's logits stay in a processor's cache. An accelerator needs more work for each launch.
_TILES = {True: (1024, 2**21), False: (4096, 2**26)}
"""On the CPU and elsewhere: the most tokens, and the most logits."""
_MOST_WORDS = {True: 2**12, False: 2**14}
"""With few tokens, it is a tile's weights and their gradient that must stay in the cache."""
_USUAL_WIDTH = 512
"""A narrower layer has room for more words."""
_KEPT_SHARE = 1 / 4
"""Logits that fill no more of a tile than this are kept whole, which spares finding them twice."""
_IS_X86 = platform.machine() == "x86_64"


def _parts(count: int, most: int) -> list[slice]:
    return [slice(start, min(count, start + most)) for start in range(0, count, most)]


def _most_words(hidden: Tensor) -> int:
    return _MOST_WORDS[hidden.is_cpu] * max(1, _USUAL_WIDTH // max(1, hidden.shape[1]))


def _tiling(hidden: Tensor, weight: Tensor) -> tuple[list[slice], list[slice]]:
    """The ranges of tokens, and of words."""
    tokens, logits = _TILES[hidden.is_cpu]
    fitting = logits // max(1, min(tokens, len(hidden))) // 64 * 64
    words = min(_most_words(hidden), fitting)
    return _parts(len(hidden), tokens), _parts(len(weight), words)


def _product(rows: Tensor, columns: Tensor, bias: Maybe = None) -> Tensor:
    """rows @ columns.T + bias. PyTorch's default for float32, MKL, runs at half speed on AMD's x86."""
    uses_onednn = _IS_X86 and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    if (
        uses_onednn
        and rows.is_cpu
        and rows.dtype == torch.float32
        and rows.numel() * len(columns) >= 2**20
    ):
        bias = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(rows, columns, bias, "none", [], "")
    return torch.nn.functional.linear(rows, columns, bias)


def _layers(hidden: Tensor, weight: Tensor, bias: Maybe) -> Iterator[tuple[slice, Tensor, Maybe]]:
    """The layer for each range of words, in the precision of ``hidden``."""
    for words in _tiling(hidden, weight)[1]:
        own = None if bias is None else bias[words].to(hidden.dtype)
        yield words, weight[words].to(hidden.dtype).contiguous(), own


def _within(index: Tensor, words: slice) -> tuple[Tensor, Tensor]:
    """Each token's place in a tile, and whether it is there."""
    place = (index - words.start).clamp(0, words.stop - words.start - 1)
    return place, place + words.start == index


def _without_autocast(tensor: Tensor) -> Any:
    if not torch.amp.is_autocast_available(tensor.device.type):
        return contextlib.nullcontext()
    return torch.autocast(tensor.device.type, enabled=False)


def _chosen(flags: Tensor, *tensors: Tensor) -> list[Tensor]:
    return list(tensors) if flags.all() else [x[flags] for x in tensors]


def _spread(rows: Tensor, flags: Tensor) -> Tensor:
    """The reverse of ``_chosen``, with 0 in the other rows."""
    if len(rows) == len(flags):
        return rows
    return rows.new_zeros((len(flags), *rows.shape[1:])).index_put_((flags,), rows)


def _scan(
    hidden: Tensor, weight: Tensor, bias: Maybe, index: Tensor, estimator: str, temperature: float
) -> Tensor:
    """[tokens, 5]: each one's Sums, and its logit."""
    found = widened(hidden.new_zeros(len(hidden), 5))
    for words, layer, shift in _layers(hidden, weight, bias):
        for tokens in _tiling(hidden, weight)[0]:
            logits, own = _product(hidden[tokens], layer, shift), found[tokens]
            part = Sums.of(
                operators.run("row_sums", logits, None, temperature, estimator == "guarded")
            )
            whole = (
                part
                if words.start == 0
                else Sums(*own[:, :4].split(1, 1)).merged(part, temperature)
            )
            place, is_here = _within(index[tokens, None], words)
            own[:] = torch.cat([*whole, torch.where(is_here, taken(logits, place), own[:, 4:])], 1)
    return found


def _fake_forward(hidden: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    shapes = hidden.shape[:1], hidden.shape[:1], (hidden.shape[0], 5)
    log_probs, entropy, found = (widened(empty_result(hidden, others, x)) for x in shapes)
    return log_probs, entropy, found


@dispatch.operator("linear_log_softmax", _fake_forward)
def _forward(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    index: Tensor,
    counted: Tensor,
    estimator: str,
    temperature: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probabilities, the entropies, and what the backward pass needs. Padding is skipped."""
    formulas.in_range("index", index.masked_fill(~counted, 0), len(weight))
    hidden, index = _chosen(counted, hidden, index)
    with _without_autocast(hidden):
        found = _scan(hidden.contiguous(), weight, bias, index, estimator, temperature)
    *own, logits = found.split(1, 1)
    results = Sums(*own).log_probs(logits, temperature)[:, 0], Sums(*own).entropy()[:, 0], found
    log_probs, entropy, found = (_spread(x, counted) for x in results)
    return log_probs.clone(), entropy.clone(), found  # Autograd would forbid changing a view.


def _empty_like(weight: Tensor) -> Tensor:
    """NumPy asks for huge pages, which makes the first writes several times quicker."""
    if not (weight.is_cpu and weight.numel()):
        return weight.new_empty(weight.shape)
    return torch.from_numpy(np.empty(weight.nbytes, np.uint8)).view(weight.dtype).view(weight.shape)


def _tile_gradient(
    logits: Tensor, top: Tensor, parts: sums.Gradient, index: Tensor, words: slice, heat: float
) -> Tensor:
    per_row = (x[:, 0] for x in (top, parts.constant, parts.slope))
    tile = operators.run("weigh_exponentials", logits, *per_row, None, heat, logits)
    place, is_here = _within(index, words)
    return put(tile, place, torch.where(is_here, parts.chosen, taken(tile, place)))


def _added(total: Maybe, term: Tensor) -> Tensor:
    """Sums of several terms are kept in at least float32."""
    return term if total is None else widened(total).add_(term)


def _fake_backward(hidden: Tensor, weight: Tensor, bias: Maybe, *others: Any) -> list[Tensor]:
    given = zip((hidden, weight, bias), others[-1], strict=True)
    return [x.new_empty(x.shape) for x, is_needed in given if is_needed and x is not None]


@dispatch.operator("linear_log_softmax_backward", _fake_backward)
def _backward(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    index: Tensor,
    found: Tensor,
    slopes: Tensor,
    estimator: str,
    temperature: float,
    needed: list[bool],
) -> list[Tensor]:
    """The gradients that are ``needed``, given [tokens, 2] ``slopes``. Rows of 0 are skipped."""
    matters = (slopes != 0).any(1)
    hidden, index, found, slopes = _chosen(matters, hidden, index[:, None], found, slopes)
    *own, logits = found.split(1, 1)
    log_probs, hidden = Sums(*own).log_probs(logits, temperature), hidden.contiguous()
    parts = sums.gradient(Sums(*own), index, log_probs, slopes.split(1, 1), estimator, temperature)
    of_hidden = widened(hidden.new_zeros(hidden.shape))
    of_weight = _empty_like(weight if needed[1] else weight[:0])
    of_bias = of_hidden.new_zeros(len(weight))
    with _without_autocast(hidden):
        for words, layer, shift in _layers(hidden, weight, bias):
            of_layer = None
            for tokens in _tiling(hidden, weight)[0]:
                some = sums.Gradient(*(x[tokens] for x in parts))
                logits = _product(hidden[tokens], layer, shift)
                tile = _tile_gradient(
                    logits, own[0][tokens], some, index[tokens], words, temperature
                )
                if needed[0]:
                    of_hidden[tokens] += _product(tile, layer.T)
                if needed[1]:
                    of_layer = _added(of_layer, _product(tile.T, hidden[tokens].T))
                if needed[2]:
                    of_bias[words] += tile.sum(0, dtype=of_bias.dtype)
            of_weight[words] = 0 if of_layer is None else of_layer
    results = (
        _spread(of_hidden.to(hidden.dtype), matters),
        of_weight,
        of_bias.to(weight if bias is None else bias),
    )
    return [x for x, is_needed in zip(results, needed, strict=True) if is_needed]


def _whole(
    hidden: Tensor,
    weight: Tensor,
    bias: Maybe,
    index: Tensor,
    counted: Maybe,
    estimator: str,
    temperature: float,
) -> tuple[Tensor, Tensor]:
    """From all the logits at once: for a small head, and derivatives other than one backward pass."""
    layer = weight.to(hidden.dtype), None if bias is None else bias.to(hidden.dtype)
    hidden = hidden if counted is None else torch.where(counted[:, None], hidden, 0)
    logits = widened(torch.nn.functional.linear(hidden, *layer))
    options: Any = {"padding_mask": counted, "temperature": temperature}
    return (
        policy.selective_log_softmax(logits, index, estimator=estimator, **options),
        policy.entropy(logits, **options),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.estimator, ctx.temperature = inputs
    ctx.mark_non_differentiable(output[2])
    save(ctx, *tensors, output[2])


def _differentiate(ctx: Any, *slopes: Tensor) -> tuple[Maybe, ...]:
    hidden, weight, bias, index, counted, found = ctx.saved_tensors
    layer = hidden, weight, bias
    needed, options = list(ctx.needs_input_grad[:3]), (ctx.estimator, ctx.temperature)
    if dispatch.needs_formulas(*slopes):
        with torch.enable_grad():
            # Through views, the search stops here, even where the hidden state depends on the weights.
            views: Any = [x if x is None else x.view_as(x) for x in layer]
            results = _whole(views[0], views[1], views[2], index, counted, *options)
        inputs = [x for x, is_needed in zip(views, needed, strict=True) if is_needed]
        gradients = iter(
            torch.autograd.grad(results, inputs, slopes[:2], create_graph=torch.is_grad_enabled())
        )
    else:
        both = torch.where(counted[:, None], torch.stack(slopes[:2], 1), 0)
        gradients = iter(_backward(*layer, index, found, both, *options, needed))
    return *(next(gradients) if is_needed else None for is_needed in needed), *[None] * 4


_forward.differentiate(_remember, _differentiate)


def _is_small(hidden: Tensor, weight: Tensor) -> bool:
    fits = len(hidden) * len(weight) <= _KEPT_SHARE * _TILES[hidden.is_cpu][1]
    return fits and len(weight) <= _most_words(hidden)


def _check_layer(hidden: Tensor, weight: Tensor, bias: Maybe) -> None:
    for name, tensor in (("hidden", hidden), ("weight", weight), ("bias", bias)):
        if (name != "bias" or tensor is not None) and not checked(name, tensor).is_floating_point():
            raise TypeError(f"{name} must be floats, got {checked(name, tensor).dtype}")
    if not (
        hidden.ndim and weight.ndim == 2 and weight.shape[1] == hidden.shape[-1] and len(weight)
    ):
        raise ValueError(
            "weight must have shape [words, width] for hidden [..., width], as in torch.nn.Linear; "
            f"got {tuple(weight.shape)} and {tuple(hidden.shape)}"
        )
    if bias is not None:
        checked("bias", bias, weight.shape[:1])


def linear_log_softmax(
    hidden: Tensor,
    weight: Tensor,
    index: Tensor,
    bias: Maybe = None,
    *,
    temperature: float = 1.0,
    estimator: str = "reg",
    padding_mask: Maybe = None,
) -> tuple[Tensor, Tensor]:
    """log π(index) and the entropy, for the logits ``hidden @ weight.T + bias``.

    It never holds all the logits. Products are in the precision of ``hidden``, or of autocast, and
    the results are at least float32.
    """
    policy.check_estimator(estimator)
    _check_layer(hidden, weight, bias)
    shape, device = hidden.shape[:-1], hidden.device.type
    if checked("index", index, shape).is_floating_point():
        raise TypeError(f"index must be integers, got {index.dtype}")
    counted = flags("padding_mask", padding_mask, shape)
    counted = None if counted is None else counted.expand(shape).flatten()
    if hidden.dtype != torch.float64 and not hidden.is_meta and torch.is_autocast_enabled(device):
        hidden = hidden.to(torch.get_autocast_dtype(device))
    rows = hidden.reshape(index.numel(), hidden.shape[-1]), weight, bias, index.flatten().long()
    options = estimator, checked_temperature(temperature)
    if is_transformed() or (dispatch.is_plain(hidden) and _is_small(rows[0], weight)):
        results = _whole(*rows, counted, *options)
    else:
        counted = torch.ones_like(rows[3], dtype=torch.bool) if counted is None else counted
        results = _forward(*rows, counted, *options)
    return results[0].reshape(shape), results[1].reshape(shape)
