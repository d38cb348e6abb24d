import numpy as np

from octseg.core.data.phantom import CHOROID, CLASSES, FLUID, OUTER_RETINA, RPE, generate_phantom


def test_phantoms_have_retinal_layer_order_and_contrast():
    phantoms = [generate_phantom(np.random.default_rng(seed)) for seed in range(12)]
    pixels = np.stack([phantom.pixels for phantom in phantoms])
    labels = np.stack([phantom.labels for phantom in phantoms])
    assert set(np.unique(labels)) == set(range(len(CLASSES)))
    top_rows = np.stack([(labels == layer).argmax(1) for layer in (OUTER_RETINA, RPE, CHOROID)])
    assert (np.diff(top_rows, axis=0) > 0).all()
    fluid_mean, outer_retina_mean, rpe_mean = (pixels[labels == label].mean() for label in (FLUID, OUTER_RETINA, RPE))
    assert fluid_mean < outer_retina_mean < rpe_mean
    np.testing.assert_array_equal(generate_phantom(np.random.default_rng(0)).pixels, pixels[0])
