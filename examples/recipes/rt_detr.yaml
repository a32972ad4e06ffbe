# RT-DETR (Zhao et al., 2024) and D-FINE, whose strong augmentation stops at epoch 71.
# The authors' collate can also rescale whole batches at random, and this one does not.
dataset: {type: coco, path: ../data/annotations/instances.json, root: ../data/images}
transforms:
  - load_images
  - type: during
    epochs: [0, 71]
    transforms:
      - {type: photometric_distort, p: 0.5}
      - {type: random_zoom_out, scale: [1, 4], p: 0.5, fill: 0}
      - {type: random_iou_crop, p: 0.8}
  - {type: scale, size: [640, 640]}
  - random_flip
  - to_tensor
sampler: random
batch_size: 16
collate: {type: detection, format: detr}
