"""The photographs of the `photos` fixture in other containers, and what they must give."""

import io

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support import AUGMENT, assert_same, noise

from batchwright import registry

datasets.disable_progress_bars()

NAMES = ["c", "a", "unused", "b"]  # Not sorted, and one has no samples.
SPEC = {"transforms": AUGMENT, "sampler": "random", "batch_size": 5}


def files_of(photos):
    return sorted(photos.glob("*/*.png"))


def hugging_face(photos, embedded=True):
    files = files_of(photos)
    images = [{"bytes": it.read_bytes(), "path": it.name} if embedded else str(it) for it in files]
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=NAMES), row=datasets.Value("int64")
    )
    labels = [NAMES.index(it.parent.name) for it in files]
    return datasets.Dataset.from_dict(
        {"image": images, "label": labels, "row": range(len(files))}, features
    )


def png(seed=0, mode="RGB"):
    Image.fromarray(noise(6, 7, seed=seed)).convert(mode).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return {"type": "parquet", "path": path}


def seen(pipeline):
    return [(it["image"], [pipeline.classes[n] for n in it["label"]]) for it in pipeline]


def assert_like_the_folder(photos, spec, **options):
    """Two epochs, so that the second comes from the cache if there is one."""
    folder = {"dataset": {"type": "image_folder", "root": photos}}
    with registry.build(SPEC | folder) as plain, registry.build(SPEC | spec, **options) as other:
        assert_same([seen(other), seen(other)], [seen(plain), seen(plain)])
        return other.classes


def whole(data, **arguments):
    """A table in memory as one batch, and its classes."""
    spec = {"dataset": {"type": "table", **arguments}, "batch_size": 1000}
    pipeline = registry.build(spec, dataset=data)
    return pipeline.batch(0), pipeline.classes
