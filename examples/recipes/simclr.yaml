# SimCLR (Chen et al., 2020): batch["views"] is [batch, 2, 3, 224, 224].
# It differs from the authors' code in three ways. That resizes the crop bicubically, cuts the blur
# off at 23 pixels, and leaves pixels from 0 to 1. For those, give the crop `interpolation: bicubic`
# and the blur `kernel_size: 23`, and remove `normalize`.
dataset: {type: image_folder, root: ../data/images}
transforms:
  - load_images
  - type: views
    views:
      views:
        count: 2
        transforms:
          - {type: random_resized_crop, size: 224}
          - random_flip
          - {type: color_jitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2, p: 0.8}
          - {type: random_grayscale, p: 0.2}
          - {type: gaussian_blur, sigma: [0.1, 2.0], p: 0.5}
          - to_tensor
          - {type: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
sampler: random
batch_size: 64
