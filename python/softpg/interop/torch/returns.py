"""Returns and advantages on tensors. The arguments mean what they do in softpg's own functions."""

from typing import Any

import torch
from torch import Tensor

from softpg import _core
from softpg._support import checks
from softpg.interop.torch import formulas
from softpg.interop.torch.arguments import checked, flags, is_transformed, keeping_tangents, unless
from softpg.interop.torch.dispatch import is_batched, is_plain, operator
from softpg.interop.torch.tensors import empty_result, is_native, natively, save, widened

Maybe = Tensor | None


def _links(
    gammas: Tensor, lam: float | None, terminated: Maybe, truncated: Maybe, mask: Maybe
) -> tuple[Tensor, Tensor, Tensor]:
    """Which steps count, the weight of each next value, and each step's decay. Time comes first."""
    never = torch.zeros_like(gammas, dtype=torch.bool)
    kept = ~never if mask is None else mask
    going = kept if terminated is None else kept & ~terminated
    cut = (never if truncated is None else truncated) | (kept.flip(0).cumsum(0).flip(0) == 1)
    bootstraps = gammas * (going & cut if lam is None else going)
    decays = torch.where(kept, gammas * (going & ~cut) * (1 if lam is None else lam), 1)
    return kept, bootstraps, decays


@operator("returns", lambda rewards, *others: empty_result(rewards, others, rewards.shape))
def _returns(
    rewards: Tensor,
    values: Tensor | None,
    next_values: Tensor | None,
    gammas: Tensor,
    lam: float | None,
    terminated: Tensor | None,
    truncated: Tensor | None,
    mask: Tensor | None,
    axis: int,
) -> Tensor:
    arguments = rewards, values, next_values, gammas, lam, terminated, truncated, mask, axis
    return natively(_core.returns, *arguments) if is_native(rewards) else _formula(*arguments)


def _formula(
    rewards: Tensor,
    values: Maybe,
    next_values: Maybe,
    gammas: Tensor,
    lam: float | None,
    terminated: Maybe,
    truncated: Maybe,
    mask: Maybe,
    axis: int,
) -> Tensor:
    """The operator in PyTorch's own operations, which have every kind of derivative."""
    gammas = unless(~((gammas >= 0) & (gammas <= 1)), "gamma must be from 0 to 1", gammas)
    terms = widened(rewards) if values is None else widened(rewards) - values
    along = _time_first(rewards, axis, gammas.to(terms), terminated, truncated, mask, next_values)
    kept, bootstraps, decays = _links(along[0], lam, *along[1:4])
    terms = terms.movedim(axis, 0)
    if next_values is not None:
        terms = terms + bootstraps * torch.where(bootstraps == 0, 0, along[4])
    elif truncated is not None:
        going = kept if terminated is None else kept & ~along[1]
        message = "next_values is needed, because a step is truncated and its return goes on"
        terms = unless(along[2] & going, message, terms)
    result = torch.where(kept, formulas.scan(torch.where(kept, terms, 0), decays), 0)
    return result.movedim(0, axis).to(rewards.dtype).contiguous()


def _run(rewards: Tensor, values: Maybe, next_values: Maybe, gammas: Tensor, *rest: Any) -> Tensor:
    """The operator has only a backward pass, and none for the discounts."""
    function = (
        _formula if is_transformed() or gammas.requires_grad or is_batched(rewards) else _returns
    )
    return function(keeping_tangents(rewards), values, next_values, gammas, *rest)


def _time_first(like: Tensor, axis: int, *tensors: Maybe) -> list[Any]:
    return [None if x is None else x.expand(like.shape).movedim(axis, 0) for x in tensors]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, _, _, gammas, ctx.lam, terminated, truncated, mask, ctx.axis = inputs
    save(ctx, gammas, terminated, truncated, mask)


def _differentiate(ctx: Any, slopes: Tensor) -> tuple[Maybe, ...]:
    """The same recurrence, forward in time: each term feeds the results of the steps before it."""
    gammas, *endings = ctx.saved_tensors
    along = _time_first(slopes, ctx.axis, gammas.to(widened(slopes)), *endings)
    kept, bootstraps, decays = _links(along[0], ctx.lam, *along[1:])
    backwards = torch.where(kept, widened(slopes).movedim(ctx.axis, 0), 0).flip(0)
    totals = _run(backwards, None, None, decays.roll(1, 0).flip(0), None, None, None, None, 0)
    totals = torch.where(kept, totals.flip(0), 0)
    parts = zip((totals, -totals, totals * bootstraps), ctx.needs_input_grad, strict=False)
    return *(x.movedim(0, ctx.axis).to(slopes.dtype) if needed else None for x, needed in parts), *[
        None
    ] * 6


_returns.differentiate(_remember, _differentiate)


def _axis_of(name: str, tensor: Tensor, axis: int | None) -> int:
    if axis is None and checked(name, tensor).ndim > 1:
        raise ValueError(f"axis is needed, because {name} has more than one dimension")
    if not -tensor.ndim <= (axis or 0) < tensor.ndim:
        raise ValueError(f"axis {axis} is out of range for {name} of shape {tuple(tensor.shape)}")
    return (axis or 0) % tensor.ndim


def _check_axes(name: str, tensor: Maybe, whose: str, like: Tensor) -> None:
    if tensor is not None and checked(name, tensor).ndim != like.ndim:
        raise ValueError(
            f"{name} must have the axes of {whose} {tuple(like.shape)}, got {tuple(tensor.shape)}"
        )


def _floats(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.to(torch.get_default_dtype())


def _call(
    rewards: Tensor,
    critic: dict[str, Maybe],
    gamma: Any,
    lam: float | None,
    steps: dict[str, Maybe],
    axis: int | None,
) -> Tensor:
    axis = _axis_of("rewards", checked("rewards", rewards), axis)
    dtype = _floats(rewards).dtype
    for name, tensor in critic.items():
        if tensor is not None or lam is not None:
            dtype = torch.promote_types(dtype, checked(name, tensor, rewards.shape).dtype)
    # A number stays on the CPU, in double precision, until the operator knows what it needs.
    gammas = (
        widened(gamma)
        if isinstance(gamma, Tensor)
        else torch.tensor(gamma, dtype=torch.float64, device="cpu")
    )
    if gammas.ndim == 1:
        gammas = gammas.reshape([-1 if each == axis else 1 for each in range(rewards.ndim)])
    if gammas.ndim:
        _check_axes("gamma", gammas, "rewards", rewards)
    for name, tensor in steps.items():
        _check_axes(name, tensor, "rewards", rewards)
    numbers = [x if x is None else x.to(dtype) for x in critic.values()]
    ends = [flags(name, x, rewards.shape) for name, x in steps.items()]
    return _run(rewards.to(dtype), numbers[0], numbers[1], gammas, lam, *ends, axis)


def reward_to_go(
    rewards: Tensor,
    gamma: float | Tensor = 1.0,
    *,
    terminated: Maybe = None,
    truncated: Maybe = None,
    next_values: Maybe = None,
    mask: Maybe = None,
    axis: int | None = None,
) -> Tensor:
    """G[t] = rewards[t] + gamma·G[t+1], differentiable in the rewards, next values and gamma."""
    steps = {"terminated": terminated, "truncated": truncated, "mask": mask}
    return _call(rewards, {"values": None, "next_values": next_values}, gamma, None, steps, axis)


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    gamma: float | Tensor,
    lam: float,
    *,
    terminated: Maybe = None,
    truncated: Maybe = None,
    mask: Maybe = None,
    axis: int | None = None,
) -> Tensor:
    """Generalised advantage estimates, differentiable in the rewards, both values and gamma."""
    if not 0 <= lam <= 1:
        raise ValueError(f"lam must be from 0 to 1, got {lam}")
    steps = {"terminated": terminated, "truncated": truncated, "mask": mask}
    return _call(
        rewards, {"values": values, "next_values": next_values}, gamma, float(lam), steps, axis
    )


def group_advantages(
    returns: Tensor, baseline: str = "leave_one_out", *, mask: Maybe = None, axis: int | None = None
) -> Tensor:
    """Each return less the mean of the others along ``axis``, or of all if ``baseline="mean"``.

    Entries where ``mask`` is false give 0 and are in no baseline. The others must be finite.
    """
    if baseline not in ("leave_one_out", "mean"):
        checks.one_of("baseline", baseline, ("leave_one_out", "mean"))
    axis = _axis_of("returns", checked("returns", returns), axis)
    if baseline == "leave_one_out" and returns.shape[axis] == 1:
        raise ValueError(
            "the leave-one-out baseline needs other returns, but each group has only 1"
        )
    _check_axes("mask", mask, "returns", returns)
    if is_plain(returns) and is_native(returns) and not returns.requires_grad:
        kept = flags("mask", mask, returns.shape)
        return natively(_core.group_advantages, returns, baseline == "leave_one_out", kept, axis)
    kept = flags("mask", mask, returns.shape)
    kept = torch.ones_like(returns, dtype=torch.bool) if kept is None else kept.expand_as(returns)
    wide = torch.where(kept, widened(keeping_tangents(returns)), 0)
    message = "returns must be finite, or be left out with mask=, but are not in entry {}"
    wide = unless(~wide.isfinite(), message, wide)
    count = kept.sum(axis, keepdim=True, dtype=wide.dtype).clamp(min=1)
    excess = torch.where(kept, wide - wide.sum(axis, keepdim=True) / count, 0)
    factor = 1 if baseline == "mean" else count / (count - 1).clamp(min=1)
    return (excess * factor).to(_floats(returns).dtype)
