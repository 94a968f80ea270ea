import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp, softmax

from napari_ihmrf.model.count.blocks import Blocks, BlockSites
from napari_ihmrf.model.gaussians import Noise, expected_gaussians, make_classes
from napari_ihmrf.model.inference import Variant
from napari_ihmrf.model.label_update import label_prior
from napari_ihmrf.model.partial_volume import fraction_matrix, make_states
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.sites.sparse import SparseGraph
from tests import naive


def block_sums(graph, values):
    cells, weights = graph.neighbours_of(naive.all_cells(graph))
    return (values[graph.sites_of(cells)] * weights).sum(axis=0)


@pytest.mark.parametrize(("shape", "connectivity"), [((9, 8), 4), ((9, 8), 8), ((6, 5, 7), 18)])
def test_a_block_holds_a_voxels_neighbours(shape, connectivity):
    rng = np.random.default_rng(0)
    geometry = rng.random(shape) < 0.8, (1.0, 2.0, 1.5)[: len(shape)], connectivity
    lattice, image = Lattice(*geometry), rng.random(shape)
    expected = lattice.to_sites(naive.neighbour_sums(image[None], *geometry)[0])
    np.testing.assert_allclose(block_sums(lattice, lattice.to_sites(image)), expected, rtol=1e-5)


def test_a_block_holds_a_nodes_neighbours_even_if_it_has_none():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.random((40, 40)) * (rng.random((40, 40)) < 0.05), 1)
    graph, values = SparseGraph(sparse.csr_array(upper + upper.T), np.arange(40)), rng.random(40)
    assert np.diff(graph.adjacency.indptr).min() == 0
    np.testing.assert_allclose(block_sums(graph, values), graph.adjacency @ values, rtol=1e-5)


def test_a_centre_is_predicted_from_its_neighbours_values_alone():
    rng, states, sizes = np.random.default_rng(0), make_states(2, [(0, 1)]), np.array([10.0, 30, 6])
    centres, around = (rng.normal(size=s).astype(np.float32) for s in [(1, 50), (1, 4, 50)])
    weights, links = rng.random(50, np.float32), rng.random((4, 50), np.float32)
    classes = make_classes([[-1], [1]], np.full((2, 1, 1), 0.5), np.full(2, 50))
    gaussians = expected_gaussians(classes, states, Noise(np.zeros(1), -np.inf), 0.0)
    prior = label_prior(states, rng.normal(size=len(states.share)), 0.7)
    sites = BlockSites(Blocks(centres, weights, around, links, 2.0), states, sizes)

    statistics, probe, _ = sites.sweep(gaussians, prior, Variant((0.0, 1.0), True))

    fractions = fraction_matrix(states)
    alone = naive.state_densities(around.reshape(1, -1), classes, fractions, [0], 0)[0]
    q = softmax(alone + np.log([10, 30] + [1] * 6)[:, None], axis=0)
    sums = ((fractions.T @ q).reshape(2, 4, 50) * links).sum(axis=1)
    density = naive.state_densities(centres, classes, fractions, [0], 0)[0]
    joint, own = (
        naive.state_posterior(d, -np.inf, sums, prior, fractions)[0] for d in (density, 0 * density)
    )
    expected = np.average(logsumexp(joint, axis=0) - logsumexp(own, axis=0), weights=weights)
    found = statistics.log_normaliser[0] / probe.size - probe.log_normaliser(prior)
    assert found == pytest.approx(expected, abs=1e-4)
