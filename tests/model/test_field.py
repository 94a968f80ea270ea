import numpy as np
import pytest
from scipy.special import softmax

from napari_ihmrf.model import emissions
from napari_ihmrf.model.field import Field
from napari_ihmrf.model.kernels.run import Run, start_run
from napari_ihmrf.model.posterior import LabelPrior
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.states import fraction_matrix, make_states
from tests import naive


@pytest.mark.parametrize("shape", [(9, 8, 7), (30, 30, 25), (2500, 5)], ids=str)
def test_the_result_is_the_posterior_given_what_the_neighbours_show(shape):
    rng, states = np.random.default_rng(0), make_states(3, [(0, 1), (1, 2)])
    geometry = (
        (rng.random(shape) < (0.9 if len(shape) == 3 else 1)),
        (1.0,) * len(shape),
        3 ** len(shape) - 1,
    )
    lattice = Lattice(*geometry)
    classes = emissions.make_classes([[-1], [0], [1]], np.full((3, 1, 1), 0.2), np.full(3, 50))
    gaussians = emissions.expected_gaussians(
        classes, states, emissions.Noise(np.zeros(1), -9.0), 0.0
    )
    prior = LabelPrior(states, rng.normal(size=len(states.kind)), 0.2)
    values = rng.normal(size=(1, len(lattice))).astype(np.float32)
    field = Field(lattice, values, 3, np.array([[-1.5, 1.25]], np.float32))
    field.sweep(gaussians, prior, Run())
    field.settle(gaussians, prior, Run())

    shown = np.array([lattice.to_image(row) for row in field.shown(naive.all_cells(lattice))])
    neighbours = np.array(
        [lattice.to_sites(each) for each in naive.neighbour_sums(shown, *geometry)]
    )
    fractions = fraction_matrix(states)
    logits = naive.state_posterior(
        values.clip(-1.5, 1.25), neighbours, gaussians, prior, fractions
    )[0]
    q = softmax(logits, axis=0)
    np.testing.assert_allclose(field.fractions(), fractions.T @ q, atol=1e-5)
    np.testing.assert_allclose(field.probabilities(), (fractions.T > 0.5) @ q, atol=1e-5)
    np.testing.assert_array_equal(field.rows, field.probabilities().argmax(axis=0))
    np.testing.assert_allclose(field.volumes, (fractions.T @ q).sum(axis=1), rtol=1e-5)
    assert field.uncertainty == pytest.approx(
        1 - field.probabilities().max(axis=0).mean(), abs=1e-5
    )


def test_maps_nest_keep_their_order_and_pass_errors_on():
    with start_run(3, None) as run:
        nested = run.map(lambda a: run.map(lambda b: (a, b), range(20)), range(20))
        assert nested == [[(a, b) for b in range(20)] for a in range(20)]
        with pytest.raises(ZeroDivisionError):
            run.map(lambda n: 1 / n, range(-50, 50))
