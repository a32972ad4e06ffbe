"""Train torchvision's Faster R-CNN on blood cells (needs timm, torchmetrics and pycocotools).

Stop it at any time and run it again: it goes on from the batch after its last checkpoint.
"""

import argparse
from pathlib import Path

import timm
import torch
from torchmetrics.detection import MeanAveragePrecision
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator

from batchwright import registry

SPEC = Path(__file__).with_suffix(".yaml")


def make_model(classes, pretrained):
    """Small enough for a CPU: the first three stages of a ResNet-18, and few proposals."""
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=pretrained)
    backbone = torch.nn.Sequential(*list(resnet.children())[:7])
    backbone.out_channels = 256
    return FasterRCNN(
        backbone,
        num_classes=1 + len(classes),  # Label 0 is the background.
        min_size=240,
        rpn_anchor_generator=AnchorGenerator(((20, 32, 52, 84),), ((1.0,),)),
        rpn_post_nms_top_n_train=200,
        rpn_post_nms_top_n_test=100,
        box_batch_size_per_image=64,
    )


@torch.no_grad()
def evaluate(model, batches):
    metric = MeanAveragePrecision()
    for images, targets in batches:
        metric.update(model(images), targets)
    return metric.compute()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--checkpoint", type=Path, default="faster_rcnn.pt")
    parser.add_argument("--scratch", action="store_true", help="download no weights")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    train = registry.build(SPEC, split="train")
    model = make_model(train.classes, not arguments.scratch)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4)
    parts, done = {"model": model, "optimizer": optimizer, "data": train}, 0
    if arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        print(f"resumed after step {(done := saved['step'])}")

    for step, (images, targets) in enumerate(train.steps(max(arguments.steps - done, 0)), done + 1):
        torch.manual_seed(step)  # The model samples its proposals.
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0 or step == arguments.steps:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state | {"step": step}, draft := arguments.checkpoint.with_suffix(".new"))
            draft.replace(arguments.checkpoint)
            print(f"step {step}: loss {loss.item():.4f}", flush=True)

    scores = evaluate(model.eval(), registry.build(SPEC, split="valid"))
    print(f"mAP {scores['map']:.3f}, and {scores['map_50']:.3f} at an overlap of 0.5")


if __name__ == "__main__":
    main()
