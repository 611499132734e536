"""
Can a dictionary take the noise out of a picture?
=================================================

A patch of a photograph is nearly the sum of a few atoms, and noise is not. We learn atoms from the
noisy picture itself, rebuild each patch from three of them, and average the patches where they
overlap.

**What to look for.** Most of the grain is gone while the petals keep their edges, and the peak
signal-to-noise ratio rises by about 6 dB. What was removed looks like plain noise, but for a faint
trace of the smallest petals.

The photograph ships with scikit-learn, and is from https://www.flickr.com/photos/vultilion/
(CC BY 2.0).
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from skunsup import SparseDictionary

clean = load_sample_image("flower.jpg").mean(axis=2)[90:290, 160:360] / 255
noisy = clean + np.random.default_rng(0).normal(0, 0.08, clean.shape)

patches = extract_patches_2d(noisy, (8, 8)).reshape(-1, 64)
brightness = patches.mean(axis=1, keepdims=True)
dictionary = SparseDictionary(100, n_nonzero_coefs=3, random_state=0)
codes = dictionary.fit_transform(patches - brightness)
rebuilt = dictionary.inverse_transform(codes) + brightness
denoised = reconstruct_from_patches_2d(rebuilt.reshape(-1, 8, 8), clean.shape)


def decibels(image):
    return -10 * np.log10(np.mean((image - clean) ** 2))


panels = {
    "Original": clean,
    f"Noisy: {decibels(noisy):.1f} dB": noisy,
    f"Denoised: {decibels(denoised):.1f} dB": denoised,
    "What was removed": noisy - denoised + 0.5,
}
figure, axes = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    ax.imshow(image, cmap="gray", vmin=0, vmax=1)
    ax.set_title(title)
    ax.set_axis_off()
plt.show()
