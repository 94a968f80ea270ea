import numpy as np
import pytest
from scipy.special import softmax

from napari_ihmrf.model.gaussians import Noise, expected_gaussians, make_classes
from napari_ihmrf.model.kernels.executor import Executor, start_executor
from napari_ihmrf.model.label_update import label_prior
from napari_ihmrf.model.mean_field import MeanField, pack_log_weights
from napari_ihmrf.model.partial_volume import fraction_matrix, make_states
from napari_ihmrf.model.sites.lattice import Lattice
from tests import naive


@pytest.mark.parametrize("shape", [(9, 8, 7), (30, 30, 25), (2500, 5)], ids=str)
def test_the_result_is_the_posterior_given_the_neighbours_fractions(shape):
    rng, states = np.random.default_rng(0), make_states(3, [(0, 1), (1, 2)])
    geometry = (
        (rng.random(shape) < (0.9 if len(shape) == 3 else 1)),
        (1.0,) * len(shape),
        3 ** len(shape) - 1,
    )
    lattice = Lattice(*geometry)
    classes = make_classes([[-1], [0], [1]], np.full((3, 1, 1), 0.2), np.full(3, 50))
    gaussians = expected_gaussians(classes, states, Noise(np.zeros(1), -9.0), 0.0)
    prior = label_prior(states, rng.normal(size=len(states.component)), 0.2)
    values = rng.normal(size=(1, len(lattice))).astype(np.float32)
    # In quarters of a nat, which the packing keeps exactly.
    local = (rng.integers(-8, 8, (3, len(lattice))) / 4).astype(np.float32)
    field = MeanField(lattice, values, 3, np.array([[-1.5, 1.25]], np.float32))
    field.sweep(gaussians, prior, Executor(), pack_log_weights(local))
    marginals = field.marginals(gaussians, prior, Executor(), pack_log_weights(local))

    shown = np.array(
        [lattice.to_image(row) for row in field.stored_fractions(naive.all_cells(lattice))]
    )
    neighbours = np.array(
        [lattice.to_sites(each) for each in naive.neighbour_sums(shown, *geometry)]
    )
    fractions = fraction_matrix(states)
    density = naive.state_densities(values.clip(-1.5, 1.25), classes, fractions, [0], 0)[0]
    logits = naive.state_posterior(density, -9.0, neighbours, prior, fractions)[0]
    logits += fractions @ local
    q = softmax(logits, axis=0)
    np.testing.assert_allclose(marginals.fractions(), fractions.T @ q, atol=1e-5)
    np.testing.assert_allclose(marginals.probabilities(), (fractions.T > 0.5) @ q, atol=1e-5)
    np.testing.assert_array_equal(marginals.segments, marginals.probabilities().argmax(axis=0))
    np.testing.assert_array_equal(field.preview(), (shown.argmax(axis=0) + 1) * geometry[0])
    np.testing.assert_allclose(marginals.volumes, (fractions.T @ q).sum(axis=1), rtol=1e-5)
    assert marginals.uncertainty == pytest.approx(
        1 - marginals.probabilities().max(axis=0).mean(), abs=1e-5
    )


def test_packed_log_weights_keep_their_differences_to_a_24th_of_a_nat():
    logs = np.random.default_rng(0).normal(0, 12, (4, 500)).astype(np.float32)
    below_best = np.minimum(logs.max(axis=0) - logs, 255 / 12)
    np.testing.assert_allclose(pack_log_weights(logs) / 12, below_best, atol=1 / 24 + 1e-5)


def test_maps_nest_keep_their_order_and_pass_errors_on():
    with start_executor(3) as executor:
        nested = executor.map(lambda a: executor.map(lambda b: (a, b), range(20)), range(20))
        assert nested == [[(a, b) for b in range(20)] for a in range(20)]
        with pytest.raises(ZeroDivisionError):
            executor.map(lambda n: 1 / n, range(-50, 50))
