# YOLOv8 and its successors, as Ultralytics trains them for 100 epochs.
# In the last ten, Ultralytics also drops a box that has nearly left the picture, and this keeps it.
dataset: {type: yolo, path: ../data/data.yaml, split: train}
transforms:
  - load_images
  - {type: scale, longest: 640}  # so that the cache holds small pictures
  - type: during
    epochs: [0, 90]
    transforms: [{type: mosaic, size: 640, scale: [0.5, 1.5], translate: 0.1, fill: 114}]
    otherwise:
      - {type: letterbox, size: 640, fill: 114}
      - {type: random_affine, scale: [0.5, 1.5], translate: [0.1, 0.1], interpolation: bilinear, fill: 114}
  - {type: random_hsv, hue: 0.015, saturation: 0.7, value: 0.4}
  - random_flip
sampler: random
batch_size: 16
collate: {type: detection, format: yolo}
