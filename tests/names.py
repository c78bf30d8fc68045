"""Gymnasium's ids whose version depends on its release."""

import gymnasium

TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
