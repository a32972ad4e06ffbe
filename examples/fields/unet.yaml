# U-Net (Ronneberger et al., 2015) on the ISBI 2012 membranes: grey slices, and masks of 0 and 255.
dataset: {type: segmentation_folder, root: ../data/membrane/image, mask_root: ../data/membrane/label}
masks: {mask: {fill: 255}}  # the corners of a rotation: give the loss ignore_index=255
batch_size: 4
splits:
  train:
    fraction: 0.8
    transforms:
      - &image {type: load_images, mode: L}
      - &mask {type: load_images, source: mask_path, field: mask, mode: index}
      - &classes {type: map_label, field: mask, mapping: {0: 0, 255: 1}}
      - {type: random_affine, degrees: 10, scale: [0.9, 1.1], interpolation: bilinear}
      - {type: random_crop, size: 384}
      - random_flip
      - random_quarter_turn
      # The paper's elastic deformation needs batchwright[albumentations]:
      # - {type: albumentations, name: ElasticTransform, alpha: 200, sigma: 20, p: 0.5}
      - to_tensor
  valid:
    fraction: 0.2
    transforms: [*image, *mask, *classes, to_tensor]
