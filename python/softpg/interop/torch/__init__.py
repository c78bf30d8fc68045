"""Policy-gradient operators for PyTorch.

float32 and float64 on the CPU run on softpg's kernels, forward and backward. Other types and devices
run on PyTorch's own operations. ``mask`` is true at legal actions. ``padding_mask`` is true at the
samples that count, as an attention mask is; the others give 0, whatever they hold.

ALT and "guarded" need the model's raw logits. Given log-probabilities, ALT silently becomes REG,
because the backward pass of the normalisation puts the missing term back.
"""

from softpg import extras

extras.needed("torch", "torch", "softpg.interop.torch")

from softpg.interop.torch.policy import (  # noqa: E402
    entropy,
    policy_loss,
    ppo_loss,
    sample,
    selective_log_softmax,
)
from softpg.interop.torch.returns import gae, group_advantages, reward_to_go  # noqa: E402

__all__ = [
    "entropy",
    "gae",
    "group_advantages",
    "policy_loss",
    "ppo_loss",
    "reward_to_go",
    "sample",
    "selective_log_softmax",
]
