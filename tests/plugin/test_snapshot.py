"""Which voxels of a further channel are matched with the image's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from napari.layers import Layer
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

from napari_ihmrf.io.volume import Volume
from napari_ihmrf.plugin.layers import volume_layers
from napari_ihmrf.plugin.snapshot import Snapshot

VALUES = np.arange(6 * 7 * 8.0).reshape(6, 7, 8)
STRAIGHT = np.diag([1, 1.5, 2, 1])
OBLIQUE = from_matvec(euler2mat(0.2, 0.1) * [2, 1, 1], [3, -2, 1])


def layer_of(affine):
    (layer_data,) = volume_layers(Volume(VALUES, affine, path="scan.nii"))
    return Layer.create(*layer_data)


def matched(image, channel):
    """The image's placement, the channel as a volume, and the map between their indices."""
    snapshot = Snapshot.of(image)
    placement = snapshot.place()
    volume = Snapshot.of(channel).beside(snapshot, placement, labels=False)
    return placement, volume, np.linalg.solve(placement.volume.affine, volume.affine)


@given(
    st.sampled_from(["image", "channel"]),
    st.sampled_from(["affine", "translate", "rotate", "scale"]),
    st.floats(0.1, 3),
    st.booleans(),
)
def test_a_layer_that_was_moved_by_hand_is_used_as_shown(moved, how, amount, is_oblique):
    layers = {"image": layer_of(OBLIQUE if is_oblique else STRAIGHT), "channel": layer_of(OBLIQUE)}
    layer = layers[moved]
    changes = {
        "affine": from_matvec(euler2mat(amount / 10), [amount, 0, 1]),
        "translate": layer.translate + amount,
        "rotate": 10 * amount,
        "scale": layer.scale * (1 + amount),
    }
    setattr(layer, how, changes[how])
    placement, volume, to_image = matched(*layers.values())

    shown, stored = (np.argwhere(each == 100)[0] for each in (layers["channel"].data, volume.data))
    seen_at = layers["image"].world_to_data(layers["channel"].data_to_world(shown))
    used_at = apply_affine(to_image, stored)
    np.testing.assert_allclose(
        apply_affine(placement.volume.affine, used_at),
        apply_affine(placement.affine, seen_at),
        atol=1e-6,
    )


@pytest.mark.parametrize("both", [np.eye(4), from_matvec(np.eye(3) * 2, [5, 6, 7])])
def test_layers_that_were_not_moved_apart_are_matched_through_their_headers(both):
    image, channel = layer_of(STRAIGHT), layer_of(OBLIQUE)
    image.affine = channel.affine = both
    _, volume, to_image = matched(image, channel)
    stored = np.argwhere(volume.data == 100)[0]
    np.testing.assert_allclose(
        apply_affine(to_image, stored),
        apply_affine(np.linalg.solve(STRAIGHT, OBLIQUE), np.argwhere(VALUES == 100)[0]),
    )
