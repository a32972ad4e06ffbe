"""How far `compress` moves the pixels and a pretrained model's predictions, beside a good JPEG."""

import images
import inputs
import timm
import torch
from large_data import BLOCKS, JPEG, SCALE

from batchwright import registry

MODEL = "timm/resnet18.a1_in1k"
EVALUATION = [
    {"type": "scale", "size": 235, "interpolation": "bicubic"},
    {"type": "center_crop", "size": 224},
    *images.FLOATS,
]


def pictures(stages, batch_size):
    spec = {
        "dataset": {"type": "image_folder", "root": inputs.source() / "flowers/images"},
        "transforms": ["load_images", SCALE, *stages],
        "batch_size": batch_size,
    }
    return (batch["image"] for batch in registry.build(spec))


def decibels(stages):
    pairs = zip(pictures([], 1), pictures(stages, 1), strict=True)
    errors = torch.stack([(one.float() - other).square().mean() for one, other in pairs])
    return (10 * torch.log10(255**2 / errors)).mean()


@torch.inference_mode()
def main():
    model = timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()

    def predictions(stages):
        return torch.cat([model(it).log_softmax(1) for it in pictures([*stages, *EVALUATION], 32)])

    exact = predictions([])
    print(f"{MODEL} on {len(exact)} photographs, scaled to {SCALE['longest']} pixels\n")
    print("| format | PSNR, dB | same top class | mean KL divergence |\n| --- | --- | --- | --- |")
    for name, stage in [("blocks", BLOCKS), ("JPEG, quality 90", JPEG)]:
        moved = predictions([stage])
        same = (moved.argmax(1) == exact.argmax(1)).float().mean()
        divergence = (exact.exp() * (exact - moved)).sum(1).mean()
        print(f"| {name} | {decibels([stage]):.1f} | {same:.1%} | {divergence:.3f} |", flush=True)


if __name__ == "__main__":
    main()
