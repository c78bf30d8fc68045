import warnings

import numpy as np
import pytest


@pytest.fixture
def cases(request):
    """cases(n) gives n generators, times --fuzz. A failure's report names its seed."""

    def generate(count):
        for seed in range(int(count * request.config.getoption("fuzz"))):
            print(f"\rseed {seed}", end="")
            yield np.random.default_rng(seed)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Damage may overflow, or drop an imaginary part.
        yield generate
