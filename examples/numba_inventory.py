"""A shop learns when to restock, in a simulation that runs wholly under Numba."""

import numba
import numpy as np
from gymnasium.spaces import Box

import softpg as pg
from softpg.interop import numba as native

SHELF, BATCH = 20.0, 6.0
PRICE, ORDER_COST, HOLDING_COST = 1.0, 2.5, 0.03


@numba.njit
def simulate(learner, rng, days):
    """The profit of each day. Action 1 orders a batch, which arrives overnight."""
    decision, stock, profits = native.new_decision(learner), 0.0, np.empty(days)
    for day in range(days):
        order = native.act(learner, decision, stock, rng.random())
        sold = min(stock, rng.exponential(2.0))
        stock = min(SHELF, stock - sold + order * BATCH)
        profits[day] = PRICE * sold - order * ORDER_COST - HOLDING_COST * stock
        native.observe(learner, decision, profits[day], stock)
    return profits


def train(days: int = 300_000) -> tuple[pg.Agent, np.ndarray]:
    agent = pg.ActorCritic(Box(0, SHELF), 2, gamma=0.95)
    return agent, simulate(native.learner(agent), np.random.default_rng(0), days)


if __name__ == "__main__":
    shop, profits = train()
    print(f"Daily profit rose from {profits[:200].mean():.2f} to {profits[-50_000:].mean():.2f}.")
    for stock in range(0, 21, 4):  # The agent in Python has learned too.
        print(f"With {stock:2} in stock, it orders with probability {shop.probs([stock])[1]:.2f}.")
