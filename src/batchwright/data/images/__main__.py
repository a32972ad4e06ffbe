"""Compile the kernels that write a batch of uint8 images, by drawing one pixel with each."""

import numpy as np

from batchwright.data.images import Images, Mixed

if __name__ == "__main__":
    pixel = Images.of(np.zeros((1, 1, 1, 3), np.uint8)).to_float()
    pixel.array()
    Mixed(pixel, 0, 1, None).array()
