# Episodes by the rules of Meta-Dataset (Triantafillou et al., 2020), on a small mix of sources.
# Each episode is of one source, and in Omniglot of one alphabet. MNIST is seen only in the test.
# data/flowers needs a folder of photographs for each of at least five classes.
#
# Scores will not compare with published ones, because the benchmark differs in these ways:
# - It has ten sources. Its flowers are VGG's, and MNIST is not among the ten.
# - It trains on 25 of Omniglot's background alphabets and tests on the 20 evaluation alphabets.
#   The splits here are those of Vinyals et al.
# - It inverts Omniglot, so that the ink is white. Here it is black.
# - It resizes without antialiasing.
transforms:
  - load_images
  - {type: scale, size: [84, 84]}
  - to_tensor
  - {type: normalize, mean: 0.5, std: 0.5}
  - {type: extract_episode, protocol: meta_dataset}
collate: flat_episode
splits:
  train:
    dataset:
      type: concat
      classes: separate
      datasets:
        omniglot: {type: omniglot, root: data/omniglot, split: train, rotations: false, download: true}
        flowers: {type: image_folder, root: data/flowers}
    sampler: {type: episodic, n_way: [5, 50], within: [source, alphabet], n_episodes: 100}
  test:
    dataset:
      type: concat
      classes: separate
      datasets:
        omniglot: {type: omniglot, root: data/omniglot, split: test, rotations: false, download: true}
        mnist: {type: torchvision, name: MNIST, root: data, train: false, download: true}
    sampler: {type: episodic, n_way: [5, 50], within: [source, alphabet], n_episodes: 600, fixed: true}
