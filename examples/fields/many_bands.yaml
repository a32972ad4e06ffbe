# Satellite images of 13 bands, laid out as EuroSAT is: a folder of 16-bit TIFFs for each class.
# It needs `pip install 'batchwright[raw]'`. batch["image"] is [batch, 13, 56, 56].
dataset: {type: image_folder, root: ../data/satellite}
transforms:
  - {type: load_images, mode: raw}
  - {type: random_resized_crop, size: 56, scale: [0.5, 1]}
  - random_flip
  - random_quarter_turn
  - {type: to_tensor, range: [0, 10000]}  # Sentinel-2 stores reflectance times 10,000
sampler: random
batch_size: 64
