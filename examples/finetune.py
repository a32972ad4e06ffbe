"""Fine-tune timm's ResNet-18 on a folder of images with the DeiT recipe (needs timm).

`--loader timm` trains on the same files through timm's own loader, for comparison.
`--compress` trains on images that are scaled to 400 pixels and compressed, as for a large set.
"""

import argparse
from pathlib import Path

import timm
import torch
from timm.data import Mixup, create_loader
from torch.nn import functional
from torchvision.datasets import ImageFolder

from batchwright import registry

BATCH_SIZE = 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build_spec(folder, size, compress=False):
    recipe = registry.validate(Path(__file__).parent / "recipes/deit.yaml").spec
    load, crop, *_, to_tensor, normalize, _erase = recipe.transforms
    crop.size = size
    shrink = [{"type": "scale", "longest": 400, "enlarge": False}, "compress"] if compress else []
    scale = {"type": "scale", "size": size * 8 // 7, "interpolation": "bicubic"}
    evaluation = [load, scale, {"type": "center_crop", "size": size}, to_tensor, normalize]
    return {
        "dataset": {"type": "image_folder", "root": folder},
        "batch_size": BATCH_SIZE,
        "loader": {"device": DEVICE},
        "splits": {
            "train": {
                "fraction": 0.6,
                "transforms": [load, *shrink, *recipe.transforms[1:]],
                "collate": recipe.collate,
                "drop_last": True,
            },
            "valid": {"fraction": 0.4, "transforms": evaluation},
        },
    }


class TimmBatches:
    """The files of a spec's training split, through timm's transforms and mixing."""

    def __init__(self, spec, size):
        listing = spec | {"splits": {**spec["splits"], "train": {"fraction": 0.6}}}
        files = {path for batch in registry.build(listing, split="train") for path in batch["path"]}
        dataset = ImageFolder(spec["dataset"]["root"], is_valid_file=files.__contains__)
        self.mixup = Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=len(dataset.classes))
        self.loader = create_loader(
            dataset,
            (3, size, size),
            BATCH_SIZE,
            is_training=True,
            auto_augment="rand-m9-mstd0.5-inc1",
            interpolation="bicubic",
            re_prob=0.25,
            re_mode="pixel",
            use_prefetcher=False,
        )

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        for images, labels in self.loader:
            images, labels = self.mixup(images.to(DEVICE), labels.to(DEVICE))
            yield {"image": images, "label": labels}


def train(model, batches, epochs):
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, epochs * len(batches))
    for _ in range(epochs):
        for batch in batches:
            optimizer.zero_grad()
            functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def accuracy(model, batches):
    hits = [model(batch["image"]).argmax(1) == batch["label"] for batch in batches]
    return torch.cat(hits).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder with one subfolder per class")
    parser.add_argument("--loader", choices=["batchwright", "timm"], default="batchwright")
    parser.add_argument("--compress", action="store_true")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()

    spec = build_spec(arguments.folder.resolve(), arguments.size, arguments.compress)
    valid = registry.build(spec, split="valid")
    for seed in arguments.seeds:
        timm.utils.random_seed(seed)
        model = timm.create_model(
            "resnet18.a1_in1k", pretrained=True, num_classes=len(valid.classes)
        ).to(DEVICE)
        if arguments.loader == "timm":
            batches = TimmBatches(spec, arguments.size)
        else:
            batches = registry.build(spec | {"seed": seed}, split="train")
        train(model, batches, arguments.epochs)
        print(f"seed {seed}: accuracy {accuracy(model.eval(), valid):.1%}", flush=True)


if __name__ == "__main__":
    main()
