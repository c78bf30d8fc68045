"""Fast policy gradients for softmax policies on the CPU, with the ALT estimator."""

from softpg import envs
from softpg.agents import ActorCritic, Agent, Reinforce
from softpg.kernels import (
    entropy,
    gae,
    get_num_threads,
    group_advantages,
    linear_gradient,
    linear_update,
    log_prob,
    log_softmax,
    logit_gradient,
    logsumexp,
    reward_to_go,
    sample,
    set_num_threads,
    softmax,
    tabular_gradient,
    tabular_update,
)
from softpg.mdp import FiniteMDP
from softpg.models import Linear, Tabular, Tiles
from softpg.rollout import History, train
from softpg.sweeps import load_results, sweep
from softpg.version import __version__
