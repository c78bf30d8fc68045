"""Results with known scores, for tests of the report."""

import numpy as np
import xarray


def results_of(scores, diverged=False, **axes):
    """A sweep's Dataset in which every curve is flat at the run's score."""
    dims = [*axes, "seed"]
    diverged = np.broadcast_to(diverged, np.shape(scores))
    curves = ([*dims, "step"], np.where(diverged, np.nan, scores)[..., None].repeat(10, axis=-1))
    variables = dict.fromkeys(["episode_return", "reward", "entropy"], curves)
    return xarray.Dataset(variables | {"diverged": (dims, diverged)}, axes | {"step": range(1, 11)})
