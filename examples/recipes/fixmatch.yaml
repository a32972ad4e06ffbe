# FixMatch (Sohn et al., 2020): a few labelled images, and a weak and a strong view of the rest.
# The sizes are those for STL-10. It differs from the authors' code in these ways:
# - The shift pads with black, where theirs mirrors the edge.
# - The strong view applies two operations at one magnitude, as torchvision's RandAugment does.
#   Theirs applies each half of the time, at a random magnitude, or else uses CTAugment.
# - The Cutout square is half the side and lies within the image. Theirs may hang over the edge.
# - Pixels run from 0 to 1, and theirs from -1 to 1. For that, normalize by a mean and std of 0.5.
dataset: {type: image_folder, root: ../data/images}
sampler: random
splits:
  train_labeled:
    fraction: 0.1
    batch_size: 8
    transforms:
      - load_images
      - &scale {type: scale, size: [96, 96]}
      - random_flip
      - &shift {type: random_crop, size: 96, padding: 12}
      - to_tensor
  train_unlabeled:
    fraction: 0.8
    batch_size: 56
    transforms:
      - load_images
      - *scale
      - type: views
        views:
          weak: {transforms: [random_flip, *shift, to_tensor]}
          strong:
            transforms:
              - random_flip
              - *shift
              - {type: rand_augment, num_ops: 2, magnitude: 10}
              - to_tensor
              - {type: random_erasing, p: 1, scale: [0.25, 0.25], ratio: [1, 1], value: 0.5}
  valid:
    fraction: 0.1
    batch_size: 64
    sampler: sequential
    transforms: [load_images, *scale, to_tensor]
