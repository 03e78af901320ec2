import numpy as np

from bp_torch import noise


def test_denoise_preserves_the_values_of_a_label_map():
    rows, columns = np.mgrid[:96, :96]
    labels = np.array([40, 110, 200], np.uint8)[np.digitize(np.hypot(rows - 48, columns - 48), [20, 35])]
    denoised = noise.denoise(noise.corrupt(labels, 0.2)[0])
    assert set(np.unique(denoised)) == {40, 110, 200}
    assert (denoised != labels).mean() < 0.01
