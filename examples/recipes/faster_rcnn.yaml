# Faster R-CNN with the `multiscale` augmentation of torchvision's reference scripts.
# For Mask R-CNN, add `load: [masks]` to the dataset. The model normalizes the images itself.
# It also rescales them, to a shorter side of 800 unless it is made with `_skip_resize=True`.
dataset: {type: coco, path: ../data/annotations/instances.json, root: ../data/images}
transforms:
  - load_images
  - {type: scale, sizes: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800], max_size: 1333}
  - random_flip
  - to_tensor
sampler: {type: bucketed, by: aspect}
batch_size: 2
collate: {type: detection, format: torchvision}
