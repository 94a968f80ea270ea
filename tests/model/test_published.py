import numpy as np
import pytest
from scipy.special import softmax
from sklearn.mixture import BayesianGaussianMixture

from benchmarks import accuracy, datasets
from benchmarks.potts import estimate, potts_image
from napari_ihmrf import ConvergenceWarning, Settings, segment_volume
from napari_ihmrf.model.gaussians import Noise
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.published import start_published
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import voxel_image
from napari_ihmrf.phantoms import make_phantom
from tests import naive

CASES = [
    ((14, 11), 1, 4),
    ((14, 11), 3, 8),
    ((7, 6, 5), 1, 6),
    ((7, 6, 5), 2, 18),
    ((7, 6, 5), 3, 26),
]
PUBLISHED = [
    {"model": "ihmrf"},
    {"model": "dp-potts"},
    {"model": "dp-potts", "sticks": "pitman-yor"},
]


def start(shape, n_channels, connectivity, **settings):
    """An inference of four classes, and the arguments of its lattice."""
    channels = make_phantom(shape, layout="cells", n_channels=n_channels, separation=3).channels
    mask = np.random.default_rng(0).random(shape) < 0.9
    geometry = mask, (1.0, 2.0, 1.5)[: len(shape)], connectivity
    image = voxel_image(Lattice(*geometry), channels)
    values, noise = image.at_sites(), Noise(np.zeros(n_channels), -np.inf)
    means = values[:, values[0].argsort()[:: values.shape[1] // 4 + 1]].T.astype(float)
    _, inference = start_published(
        image.graph, values, means, noise, Settings(**settings), Executor()
    )
    return inference, values, geometry


def as_images(inference, sites):
    return np.array([inference.sites.mean_field.graph.to_image(row) for row in sites], float)


def shown(inference):
    return as_images(
        inference,
        inference.sites.mean_field.stored_fractions(
            naive.all_cells(inference.sites.mean_field.graph)
        ),
    )


def iterate_hard(inference):
    """The posterior of one round. It is not stored, so it is read from the labels that it saw."""
    seen = inference.sites.mean_field.cells.copy()
    inference.iterate()
    after, inference.sites.mean_field.cells = inference.sites.mean_field.cells, seen
    q = as_images(
        inference, inference.sites.marginals(inference.gaussians, inference.prior).probabilities()
    )
    inference.sites.mean_field.cells = after
    return q


@pytest.mark.parametrize(("shape", "n_channels", "connectivity"), CASES)
def test_ihmrf_makes_the_papers_updates(shape, n_channels, connectivity):
    inference, values, (mask, *geometry) = start(
        shape, n_channels, connectivity, model="ihmrf", beta=0.2
    )
    q, alpha = shown(inference)[:, mask], 1.0
    for _ in range(3):
        found = iterate_hard(inference)
        q, alpha = naive.ihmrf_iteration(
            as_images(inference, values), mask, q, alpha, inference.classes.prior, 0.2, *geometry
        )
        np.testing.assert_allclose(found[:, mask], q, atol=1e-3)
        assert inference.concentration.alpha == pytest.approx(alpha, rel=1e-3)


@pytest.mark.parametrize(("shape", "n_channels", "connectivity"), CASES)
def test_dp_potts_sweeps_soft_labels_in_place(shape, n_channels, connectivity):
    inference, values, geometry = start(shape, n_channels, connectivity, model="dp-potts", beta=0.2)
    mask, q = geometry[0], shown(inference)
    y = as_images(inference, values)[:, mask].T
    logits = np.zeros_like(q)
    logits[:, mask] = naive.expected_log_likelihood(
        y, naive.normal_wishart(y, q[:, mask], inference.classes.prior)
    )
    logits[:, mask] += naive.sticks(q[:, mask].sum(axis=1), 1.0)[0][:, None]
    colour = sum(2**axis * (index % 2) for axis, index in enumerate(np.indices(shape)[1:]))
    for each in np.unique(colour):
        updated = softmax(logits + 0.2 * naive.neighbour_sums(q, *geometry), axis=0)
        q = np.where(mask & (colour == each), updated, q)

    inference.iterate()

    np.testing.assert_allclose(shown(inference), q, atol=1e-3)


@pytest.mark.parametrize("settings", PUBLISHED)
@pytest.mark.parametrize("n_channels", [1, 3])
def test_free_energy_never_falls_without_the_field(settings, n_channels):
    inference, *_ = start((30, 30), n_channels, 8, beta=0, **settings)
    trace = [inference.iterate() for _ in range(60)]
    assert np.diff(trace).min() > -1e-6
    assert trace[-1] > trace[0] + 1e-3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_channels", [1, 3])
def test_agrees_with_scikit_learn_without_the_field(n_channels):
    inference, values, _ = start((60, 60), n_channels, 8, model="ihmrf", beta=0)
    prior, first = (
        inference.classes.prior,
        inference.sites.mean_field.stored_fractions(
            naive.all_cells(inference.sites.mean_field.graph)
        ).astype(float),
    )

    class SameStart(BayesianGaussianMixture):
        def _initialize_parameters(self, x, *_, **__):
            self._initialize(x, first.T)

        def _estimate_weights(self, counts):
            # scikit-learn fixes α, and gives the last class a stick, which we take whole.
            super()._estimate_weights(counts)
            self.weight_concentration_[1][-1] = 1e-9
            self.weight_concentration_prior_ = naive.sticks(
                counts, self.weight_concentration_prior_
            )[1]

    theirs = SameStart(
        n_components=4,
        max_iter=14,
        tol=0,
        reg_covar=0,
        weight_concentration_prior=1.0,
        mean_prior=prior.mean[0],
        mean_precision_prior=prior.mean_weight[0],
        degrees_of_freedom_prior=prior.dof[0],
        covariance_prior=prior.covariance[0] * prior.dof[0],
    ).fit(values.T.astype(float))
    for _ in range(15):
        inference.iterate()

    np.testing.assert_allclose(inference.classes.posterior.mean, theirs.means_, atol=1e-4)
    np.testing.assert_allclose(
        inference.classes.posterior.covariance, theirs.covariances_, atol=1e-4
    )
    ours = inference.sites.marginals(inference.gaussians, inference.prior).probabilities().T
    np.testing.assert_allclose(ours, theirs.predict_proba(values.T.astype(float)), atol=1e-3)


@pytest.mark.parametrize("model", ["tissue", "dp-potts"])
def test_estimated_beta_follows_the_true_one(model):
    true = [0.2, 0.5, 0.8]
    assert [estimate(potts_image(beta, 0, 96, 60), model) for beta in true] == pytest.approx(
        true, abs=0.1
    )


@pytest.mark.parametrize("settings", PUBLISHED)
def test_clear_classes_are_counted_and_labelled(phantom, settings):
    result = segment_volume(phantom.image, **settings)
    assert result.n_segments == 3
    assert np.mean(result.labels == phantom.labels) > 0.999


@pytest.mark.parametrize("settings", PUBLISHED)
@pytest.mark.parametrize("connectivity", [6, 26])
def test_a_noisy_volume_does_not_collapse(settings, connectivity):
    phantom = make_phantom((32, 32, 32), 4, layout="blobs", separation=3)
    result = segment_volume(phantom.image, connectivity=connectivity, **settings)
    assert result.converged
    assert result.n_segments == 4
    assert np.mean(result.labels == phantom.labels) > 0.95
    assert np.diff(result.trace).min() > -1e-4


def test_a_given_beta_is_kept_and_an_emptied_segment_is_not_reported():
    image = np.random.default_rng(0).normal(size=(16, 16, 16))
    with pytest.warns(ConvergenceWarning, match="of the 5 segments"):
        result = segment_volume(image, model="dp-potts", n_segments=5, beta=1)
    assert result.parameters.beta == 1
    assert result.n_segments < 5
    assert all(row.voxels for row in result.table)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("model", ["ihmrf", "dp-potts"])
def test_a_brain_is_segmented(model):
    scan = datasets.brainweb()
    result = accuracy.segment(scan, model=model)
    assert result.converged
    tissues = datasets.commonest_tissues(result.labels, scan)
    assert np.all(datasets.numbered_dice(tissues, scan) > 0.85)
