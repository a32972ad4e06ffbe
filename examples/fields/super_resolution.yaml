# EDSR's patches (Lim et al., 2017) on DIV2K: 48 pixels of the small picture, and 192 of the large one.
dataset:
  type: segmentation_folder
  paired: true
  root: ../data/DIV2K/DIV2K_train_LR_bicubic/X4
  image_pattern: "*x4.png"
  mask_root: ../data/DIV2K/DIV2K_train_HR
transforms:
  - load_images
  - {type: load_images, source: target_path, field: target}
  - {type: random_crop, size: 48}
  - random_flip
  - random_quarter_turn
  - to_tensor
sampler: random
batch_size: 16
