import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import formulas
import softpg as pg

each_estimator = pytest.mark.parametrize("estimator", formulas.ESTIMATORS)


def experience(rng, rows, width, masked):
    actions = rng.integers(width, size=rows)
    mask = (rng.random((rows, width)) < 0.6) | (np.arange(width) == actions[:, None])
    return actions, rng.normal(size=rows), {"mask": mask if masked else None, "temperature": 0.8}


@each_estimator
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 24, 49, 1001])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_logit_gradient(rng, estimator, masked, width, dtype, tolerance):
    logits = rng.normal(size=(83, width)).astype(dtype)
    actions, advantages, options = experience(rng, 83, width, masked)
    result = pg.logit_gradient(logits, actions, advantages, estimator=estimator, **options)
    expected = formulas.logit_gradient(logits, actions, advantages, estimator, **options)
    assert result.dtype == dtype
    assert_allclose(result, expected, atol=tolerance)


@pytest.mark.parametrize("estimator", ["reg", "alt"])
def test_gradients_match_finite_differences(rng, estimator):
    weights, features = rng.normal(size=(5, 3)), rng.normal(size=(12, 5))
    states = rng.integers(5, size=12)
    actions, advantages, options = experience(rng, 12, 3, masked=True)

    def objective(logits):
        if estimator == "alt":
            return advantages @ logits[range(12), actions] / options["temperature"]
        return advantages @ np.log(formulas.probs(logits, **options)[range(12), actions])

    for kernel, arguments, logits_of in [
        (pg.logit_gradient, [features @ weights], lambda logits: logits),
        (pg.tabular_gradient, [weights, states], lambda table: table[states]),
        (pg.linear_gradient, [weights, features], lambda matrix: features @ matrix),
    ]:
        expected = formulas.finite_differences(lambda x, f=logits_of: objective(f(x)), arguments[0])
        result = kernel(*arguments, actions, advantages, estimator=estimator, **options)
        assert_allclose(result, expected, atol=1e-7)


def test_the_guard_allows_for_rounding_and_ignores_masks_and_infinities():
    def is_centred(logits, **options):
        return pg.logit_gradient(logits, 0, 1.0, estimator="guarded", **options)[1] < 0

    assert is_centred([0, -5e-5, 0])
    assert not is_centred([0, -2e-4, 0])
    assert is_centred([1, 0, -np.inf])
    assert not is_centred([1, 0, -2], mask=[1, 1, 0])


@each_estimator
def test_minus_infinity_is_harmless_and_nan_spreads(estimator):
    gradient = pg.logit_gradient(
        np.tile([2, -np.inf, 2], (3, 1)), [0, 1, 2], 1.0, estimator=estimator
    )
    assert np.isfinite(gradient).all()
    assert np.isnan(pg.logit_gradient([0, np.nan], 0, 1.0, estimator=estimator)).all()


def test_repeated_states_add_up():
    arguments = np.zeros((1, 2)), [0, 0], [0, 1], [3, 1]
    assert_array_equal(pg.tabular_gradient(*arguments), [[1, -1]])
    assert_array_equal(pg.tabular_gradient(*arguments, estimator="alt"), [[3, 1]])


@each_estimator
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("states", "rows", "width"), [(50, 9, 3), (6, 500, 4), (6, 40, 37), (3, 0, 2)]
)
def test_tables(rng, estimator, masked, states, rows, width):
    table, visited = rng.normal(size=(states, width)), rng.integers(1, states, rows)
    table[0] = np.nan  # Never visited, so it is never read.
    actions, advantages, options = experience(rng, rows, width, masked)
    expected = np.zeros_like(table)
    np.add.at(
        expected,
        visited,
        formulas.logit_gradient(table[visited], actions, advantages, estimator, **options),
    )
    options["estimator"] = estimator
    assert_allclose(
        pg.tabular_gradient(table, visited, actions, advantages, **options), expected, atol=1e-12
    )
    for updated in (table.copy(), np.asfortranarray(table)):
        pg.tabular_update(updated, visited, actions, advantages, 0.3, **options)
        assert_allclose(updated, table + 0.3 * expected, atol=1e-12)


@each_estimator
@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.coo_matrix]
)
@pytest.mark.parametrize(
    ("rows", "count", "width"), [(5, 4, 3), (300, 40, 2), (200, 30, 19), (1101, 70, 5), (40, 9, 70)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
def test_linear_policies(rng, estimator, form, rows, count, width, dtype, tolerance):
    weights = rng.normal(size=(count, width)).astype(dtype)
    features = rng.normal(size=(rows, count)) * (rng.random((rows, count)) < 0.3)
    actions, advantages, options = experience(rng, rows, width, masked=True)
    expected = features.T @ formulas.logit_gradient(
        features @ weights, actions, advantages, estimator, **options
    )
    options["estimator"] = estimator
    result = pg.linear_gradient(weights, form(features), actions, advantages, **options)
    assert result.dtype == dtype
    assert_allclose(result, expected, atol=tolerance)
    updated = weights.copy()
    pg.linear_update(updated, form(features), actions, advantages, 0.3, **options)
    assert_allclose(updated, weights + 0.3 * expected, atol=tolerance)


@pytest.mark.parametrize("rows", [4, 2000])
@pytest.mark.parametrize("update", ["tabular", "dense", "sparse"])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("actions", 3, "actions must be from 0 to 2, got 3 in row 2"),
        ("actions", -1, "got -1 in row 2"),
        ("advantages", np.nan, "not finite"),
        ("advantages", np.inf, "not finite"),
        ("weights", np.nan, "not finite"),
        ("mask", False, "row 2"),
    ],
)
def test_a_refused_update_changes_nothing(rng, rows, update, name, value, message):
    given = {
        "weights": rng.normal(size=(4, 3)),
        "actions": np.zeros(rows, int),
        "advantages": np.ones(rows),
        "mask": np.ones((rows, 3), bool),
    }
    given[name][2] = value
    states, before = np.arange(rows) % 4, given["weights"].copy()
    inputs = {
        "tabular": states,
        "dense": np.eye(4)[states],
        "sparse": sparse.csr_array(np.eye(4)[states]),
    }
    function = pg.tabular_update if update == "tabular" else pg.linear_update
    mask = given["mask"] if name == "mask" else None
    with pytest.raises(ValueError, match=message):
        function(
            given["weights"], inputs[update], given["actions"], given["advantages"], 0.1, mask=mask
        )
    assert_array_equal(given["weights"], before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda w: pg.tabular_update(w, [0, 2], [0, 0], [1, 1], 1),
            "states must be from 0 to 1, got 2 in row 1",
        ),
        (lambda w: pg.tabular_update(w, [-1], [0], [1], 1), "got -1 in row 0"),
        (lambda w: pg.tabular_update(w, [0.0], [0], [1], 1), "states must be integers"),
        (lambda w: pg.tabular_update(w, [0, 1], [0, 0, 0], [1, 1], 1), "actions must"),
        (lambda w: pg.tabular_update(w, [0], [0], [1], np.nan), "lr"),
        (lambda w: pg.tabular_update(w, [0], [0], [1], None), "lr"),
        (lambda w: pg.tabular_update(w, [0], [0], [1], 1, mask=[0, 1, 1]), "mask forbids action 0"),
        (
            lambda w: pg.tabular_update(w, [0], [0], [1], 1, estimator="ALT"),
            "'reg', 'alt', 'guarded'",
        ),
        (lambda w: pg.tabular_update(w.tolist(), [0], [0], [1], 1), "table is written in place"),
        (lambda w: pg.tabular_update(w.astype(int), [0], [0], [1], 1), "table must have dtype"),
        (lambda w: pg.tabular_update(w, w.view(int)[0], 0, 1, 1), "must not overlap"),
        (
            lambda w: pg.linear_update(w, np.ones((1, 3)), [0], [1], 1),
            "features must have 2 columns",
        ),
        (lambda w: pg.linear_update(w, sparse.eye(3), [0] * 3, [1] * 3, 1), "one column per row"),
        (lambda w: pg.linear_update(w, [[np.nan, 0]], [0], [1], 1), "not finite"),
        (lambda w: pg.logit_gradient(np.zeros((2, 2, 3)), [0, 0], 1), "actions must have shape"),
    ],
)
def test_bad_arguments(call, message):
    weights = np.zeros((2, 3))
    with pytest.raises((TypeError, ValueError), match=message):
        call(weights)
    assert not weights.any()


@pytest.mark.parametrize(("attribute", "value"), [("indices", 99), ("indices", -1), ("indptr", 99)])
def test_a_damaged_sparse_matrix_is_refused(attribute, value):
    features = sparse.csr_array(np.eye(2))
    getattr(features, attribute)[1] = value
    with pytest.raises(ValueError, match="features"):
        pg.linear_gradient(np.zeros((2, 3)), features, [0, 0], [1, 1])
