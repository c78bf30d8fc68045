"""The part of a sweep's results that can be compared."""

import numpy as np
import xarray


def finished_part(
    results: xarray.Dataset, notices: list[str]
) -> tuple[xarray.Dataset, xarray.DataArray]:
    """The seeds that have finished in every cell that has any, and a mask of those cells."""
    if "diverged" not in results or "seed" not in results.dims:
        raise ValueError("results must come from a sweep, with its seed dimension")
    results = _with_default_named(results)
    finished = results["diverged"].notnull().compute()  # Joining results leaves gaps of NaN.
    if "finished" in results:
        finished &= results["finished"].fillna(0).astype(bool)
    ran = finished.any("seed")
    complete = (finished | ~ran).all(ran.dims) & ran.any()
    if not complete.any():
        raise ValueError(
            f"no seed has finished in every cell of the grid ({int(finished.sum()):,} "
            f"of {finished.size:,} runs have): run the sweep with the whole grid first"
        )
    if not ran.all():
        notices.append(
            f"Only {int(ran.sum()):,} of {ran.size:,} settings have runs; the rest are left out."
        )
    if complete.all():
        return results, ran
    notices.append(
        f"Only {int(complete.sum())} of {complete.size} seeds have finished; the rest are left out."
    )
    return results.isel(seed=complete.values), ran


def _with_default_named(results: xarray.Dataset) -> xarray.Dataset:
    names = np.ravel(results["estimator"]).tolist() if "estimator" in results.coords else []
    if "None" not in names or "default" in names:
        return results
    axis = results["estimator"]
    return results.assign_coords(estimator=axis.where(axis != "None", "default"))
