# Blood cells, from https://github.com/Shenggan/BCCD_Dataset
transforms: [load_images, {type: scale, size: 240}, to_tensor]
collate: {type: detection, format: torchvision}
batch_size: 2
splits:
  train:
    dataset: {type: voc, root: data/bccd, split: train}
    transforms: [load_images, {type: scale, size: 240}, random_flip, to_tensor]
  valid:
    dataset: {type: voc, root: data/bccd, split: val}
