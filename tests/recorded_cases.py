"""Specs whose saved states are fixtures: every built-in reader, sampler and way to split.

To record a release, run this file with that release installed, and give it the fixture's path.
It leaves out the specs that the release refuses.
"""

import io
import json
import os
import struct
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

import batchwright as bw

IDS = np.arange(36)
LABELS = IDS // 12
NAMES = [("cat", "dog", "emu")[label] for label in LABELS]
FILES = [f"{name}/{row:02}.bmp" for row, name in enumerate(NAMES)]
COLUMNS = {
    "path": FILES,
    "label": NAMES,
    "id": IDS.tolist(),
    "patient": [f"p{row // 3}" for row in IDS],  # Each has one label.
    "ward": [f"w{row * row % 11}" for row in IDS],  # Each has several.
    "part": [("train", "train", "valid")[row % 3] for row in IDS],
    "weight": (IDS % 4 + 0.5).tolist(),
}


def picture(level):
    Image.new("RGB", (2, 2), (level,) * 3).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def write_data(desk):
    for row, file in enumerate(FILES):
        write(desk / "pets" / file, picture(row))
        for folder in ("flat", "masks"):
            write(desk / f"{folder}/{NAMES[row]}_{row:02}.bmp", picture(row))
    with zipfile.ZipFile(desk / "pets.zip", "w") as archive:
        for row, file in enumerate(FILES):
            archive.writestr(file, picture(row))
    for number, rows in enumerate(np.split(IDS, 3)):
        with tarfile.open(desk / f"shard-{number}.tar", "w") as shard:
            for row in rows.tolist():
                notes = json.dumps({"id": row, "weight": row / 2}).encode()
                parts = {"bmp": picture(row), "cls": b"%d" % (row % 3), "json": notes}
                for ending, contents in parts.items():
                    (member := tarfile.TarInfo(f"{row:02}.{ending}")).size = len(contents)
                    shard.addfile(member, io.BytesIO(contents))
    _write_tables(desk)
    _write_lists(desk)
    np.savez(desk / "arrays.npz", id=IDS, label=LABELS)
    np.savez(desk / "partly.npz", id=IDS, label=np.where(IDS % 4, LABELS, -1))
    mixed = (IDS % 9 == 4) | (IDS % 9 == 5)
    np.savez(desk / "mixed.npz", id=IDS, label=mixed.astype(int), patient=IDS // 3)
    for part in ("train", "t10k"):
        pixels, labels = IDS.repeat(4).astype(np.uint8).tobytes(), LABELS.astype(np.uint8).tobytes()
        raw = desk / "MNIST/raw"
        write(raw / f"{part}-images-idx3-ubyte", struct.pack(">4i", 0x803, 36, 2, 2) + pixels)
        write(raw / f"{part}-labels-idx1-ubyte", struct.pack(">2i", 0x801, 36) + labels)
    alphabets = {"Hebrew": 22, "Mkhedruli_(Georgian)": 41, "Armenian": 41, "Early_Aramaic": 22}
    for alphabet, count in (alphabets | {"Bengali": 46}).items():
        for number in range(1, count + 1):
            for writer in range(2):
                write(desk / f"omniglot/{alphabet}/character{number:02}/{writer}.bmp", picture(1))
    return desk


def _write_tables(desk):
    frame = pd.DataFrame(COLUMNS)
    frame.to_csv(desk / "pets.csv", index=False)
    frame[["path", "label"]].to_csv(desk / "pets.tsv", sep="\t", index=False, header=False)
    tags = [f"{name} t{row % 2}" for row, name in enumerate(NAMES)]
    pd.DataFrame({"path": FILES, "label": tags}).to_csv(desk / "tags.csv", index=False)
    frame.to_json(desk / "pets.jsonl", orient="records", lines=True)
    frame.drop(columns="path").to_json(desk / "plain.jsonl", orient="records", lines=True)
    pq.write_table(pa.table(COLUMNS), desk / "paths.parquet")
    pq.write_table(pa.table(COLUMNS).drop_columns("path"), desk / "plain.parquet")
    images = {"image": list(map(picture, IDS.tolist())), "label": LABELS, "id": IDS}
    pq.write_table(pa.table(images), desk / "images.parquet", row_group_size=6)


def _write_lists(desk):
    write(desk / "pets.txt", "".join(f"{file} {LABELS[row]}\n" for row, file in enumerate(FILES)))
    write(desk / "unlabelled.txt", "\n".join(FILES))
    partly = (f"{file} {LABELS[row] if row % 4 else -1}\n" for row, file in enumerate(FILES))
    write(desk / "partly.txt", "".join(partly))
    turns = (f"{name}/rot{angle:03}\n" for name in ("cat", "dog", "emu") for angle in (0, 90))
    write(desk / "turned.txt", "".join(turns))
    names = ["emu", "cat", "dog"]
    write(desk / "easy.json", json.dumps({"class_names": names, "class_roots": names}))
    closer = {"label_names": names, "image_names": FILES, "image_labels": LABELS.tolist()}
    write(desk / "closer.json", json.dumps(closer))
    episodes = (
        {
            "classes": ["cat", "dog"],
            "support": [[FILES[at]], [FILES[at + 12]]],
            "query": [[FILES[at + 1]], [FILES[at + 13]]],
        }
        for at in range(5)
    )
    write(desk / "episodes.jsonl", "\n".join(map(json.dumps, episodes)))


class Samples:
    def __init__(self, attribute):
        setattr(self, attribute, LABELS)

    def __len__(self):
        return len(IDS)

    def __getitem__(self, row):
        return {"id": int(row), "label": int(LABELS[row])}


def _hugging_face():
    from datasets import Dataset

    return Dataset.from_dict({"id": IDS, "label": LABELS})


OBJECTS = {
    "labels": lambda: Samples("labels"),
    "_labels": lambda: Samples("_labels"),
    "Subset": lambda: Subset(Samples("targets"), range(2, 35)),
    "ConcatDataset": lambda: ConcatDataset([Samples("targets")] * 2),
    "DataFrame": lambda: pd.DataFrame(COLUMNS).drop(columns="path"),
    "Arrow": lambda: pa.table(COLUMNS).drop_columns("path"),
    "Hugging Face": _hugging_face,
}


def _files(kind, **arguments):
    return {"dataset": {"type": kind, **arguments}, "transforms": ["load_images"]}


def _plain(kind, **arguments):
    return {"dataset": {"type": kind, **arguments}}


def _episodes(data, **sampler):
    extract = {"type": "extract_episode", "n_support": 1, "n_query": 1}
    stages = [{"type": "convert_dict", "key": "class"}, "load_images", "to_tensor", extract]
    sampler = sampler or {"type": "episodic", "n_way": 2, "n_episodes": 5}
    return data | {"transforms": stages, "sampler": sampler, "batch_size": None}


FOLDER = _files("image_folder", root="pets")
CSV = _files("csv", path="pets.csv", root="pets", keep=["patient", "ward", "part", "weight"])
TURNED = _files("class_list", path="turned.txt", root="pets")
PARTLY = _files("list_file", path="partly.txt", root="pets")
SHARDS = _files("webdataset", path="shard-{0..2}.tar")
ARRAYS = _plain("arrays", path="arrays.npz")
PARTLY_ARRAYS = _plain("arrays", path="partly.npz")
MIXED = _plain("arrays", path="mixed.npz") | {"split_by": "patient", "split_seed": 1}
BOTH = _files("concat", datasets=[FOLDER["dataset"], {"type": "image_folder", "root": "pets.zip"}])
FRACTIONS = {"splits": {"train": {"fraction": 0.7}, "valid": {"fraction": 0.3}}}
FOLDS = {"folds": {"k": 3, "index": 1}}

READERS = {
    "image_folder": FOLDER,
    "image_folder in a zip": _files("image_folder", root="pets.zip"),
    "image_folder without labels": _files("image_folder", root="flat"),
    "image_folder by pattern": _files("image_folder", root="flat", label_pattern="^([a-z]+)_"),
    "csv": CSV,
    "csv without a header": _files("csv", path="pets.tsv", root="pets"),
    "csv of tags": _files("csv", path="tags.csv", root="pets", target="multi_label"),
    "csv of numbers": _files(
        "csv", path="pets.csv", root="pets", label_column="weight", target="number"
    ),
    "list_file": _files("list_file", path="pets.txt", root="pets"),
    "list_file without labels": _files("list_file", path="unlabelled.txt", root="pets"),
    "list_file with -1": PARTLY,
    "list_file in JSON": _files("list_file", path="closer.json", root="pets"),
    "class_list": TURNED,
    "class_list in JSON": _files("class_list", path="easy.json", root="pets"),
    "episode_list": _files("episode_list", path="episodes.jsonl", root="pets"),
    "arrays": ARRAYS,
    "parquet of paths": _files("parquet", path="paths.parquet", root="pets"),
    "parquet of images": _files("parquet", path="images.parquet"),
    "parquet of values": _plain("parquet", path="plain.parquet"),
    "jsonl of paths": _files("jsonl", path="pets.jsonl", root="pets"),
    "jsonl of values": _plain("jsonl", path="plain.jsonl"),
    "webdataset": SHARDS,
    "webdataset with fields": _files("webdataset", path="shard-0.tar", fields={"notes": "json"}),
    "segmentation_folder": _files("segmentation_folder", root="flat", mask_root="masks"),
    "torchvision arrays": _plain("torchvision", name="MNIST", root="."),
    "torchvision files": _plain("torchvision", name="ImageFolder", root="pets"),
    "concat": BOTH,
    "concat of named parts": _files(
        "concat", datasets={"a": FOLDER["dataset"], "b": SHARDS["dataset"]}, classes="separate"
    ),
    **{name: {"object": name} for name in OBJECTS},
}
SAMPLERS = {
    "sequential": FOLDER | {"sampler": "sequential"},
    "random with repeats": FOLDER | {"sampler": {"type": "random", "repeats": 2}},
    "random with replacement": FOLDER | {"sampler": {"type": "random", "replacement": True}},
    "subset_random": FOLDER | {"sampler": {"type": "subset_random", "indices": [*range(3, 30)]}},
    "weighted": FOLDER | {"sampler": {"type": "weighted", "balanced": True}},
    "weighted by a column": CSV | {"sampler": {"type": "weighted", "column": "weight"}},
    "weighted with -1": PARTLY | {"sampler": {"type": "weighted", "balanced": True}},
    "pk": FOLDER | {"sampler": {"type": "pk", "p": 2, "k": 3}},
    "pk with -1": PARTLY | {"sampler": {"type": "pk", "p": 2, "k": 3}},
    "weighted on arrays with -1": PARTLY_ARRAYS
    | {"sampler": {"type": "weighted", "balanced": True}},
    "pk on arrays with -1": PARTLY_ARRAYS | {"sampler": {"type": "pk", "p": 2, "k": 3}},
    "mixture": BOTH | {"sampler": {"type": "mixture", "weights": [1, 2], "num_samples": 24}},
    "block_shuffle of shards": SHARDS | {"sampler": {"type": "block_shuffle", "lanes": 2}},
    "block_shuffle of parquet": READERS["parquet of images"] | {"sampler": "block_shuffle"},
    "episodic": _episodes(TURNED),
    "episodic and fixed": _episodes(TURNED, type="episodic", n_way=2, n_episodes=5, fixed=True),
    "episodic with -1": _episodes(PARTLY),
    "episodic on omniglot": _episodes(_files("omniglot", root="omniglot", split="val")),
    "replay": _episodes(READERS["episode_list"], type="replay", path="episodes.jsonl"),
}
CHOICES = {
    "where": CSV | {"where": {"part": "train", "weight": {"gt": 1}}},
    "where on an object": {"object": "labels", "where": {"id": {"ge": 5}}},
    "where on shards": SHARDS | {"where": {"label": [0, 2]}},
    "where on parquet": READERS["parquet of images"] | {"where": {"id": {"lt": 30}}},
    "classes": FOLDER | {"classes": ["emu", "cat"]},
    "classes of rotations": TURNED | {"classes": ["dog"]},
    "limit": ARRAYS | {"limit": 20},
    "limit per class": FOLDER | {"limit": {"per_class": 7}},
    "limit in a dataset": _files("image_folder", root="pets", limit=20),
}
SPLITS = {
    **{f"fractions of {name}": spec | FRACTIONS for name, spec in READERS.items()},
    "fractions without stratify": FOLDER | FRACTIONS | {"stratify": False},
    "fractions with a seed": FOLDER | FRACTIONS | {"split_seed": 5},
    "fractions by class": TURNED | FRACTIONS | {"split_by": "class"},
    "fractions by patient": CSV | FRACTIONS | {"split_by": "patient"},
    "fractions by ward": CSV | FRACTIONS | {"split_by": "ward"},
    "fractions after where": CSV | FRACTIONS | {"where": {"weight": {"gt": 1}}},
    "folds": FOLDER | FOLDS,
    "folds of rotations": TURNED | FOLDS,
    "folds of a Subset": {"object": "Subset"} | FOLDS,
    "folds by patient": CSV | FOLDS | {"split_by": "patient"},
    "folds by ward": CSV | FOLDS | {"split_by": "ward"},
    "folds of mixed groups": MIXED | {"folds": {"k": 2}},
    "fractions of mixed groups": MIXED | FRACTIONS,
    "folds beside a test": FOLDER | FOLDS | {"splits": {"test": {"fraction": 0.25}}},
    "names in a column": CSV | {"split_by": "part", "splits": {"train": {}, "valid": {}}},
    "a split's where": CSV | {"splits": {"train": {"where": {"part": "train"}, "limit": 20}}},
    "a split's classes": FOLDER
    | {"splits": {"train": {"classes": ["emu", "dog"]}, "test": {"classes": ["cat"]}}},
    "same_rows_as": FOLDER
    | {"splits": {"pretrain": {"fraction": 0.5}, "train": {"same_rows_as": "pretrain"}}},
    "own datasets": {"splits": {"train": FOLDER, "test": READERS["image_folder in a zip"]}},
}
CASES = READERS | SAMPLERS | CHOICES | SPLITS
MOVED = [
    *(f"fractions of {it}" for it in ("_labels", "Subset", "ConcatDataset", "mixed groups")),
    "folds of mixed groups",
]
"""The releases did not stratify these by all their labels."""


def build(name, split="train", **changes):
    """Its paths start at the working folder."""
    spec = {"sampler": "random", "batch_size": 6, "seed": 3, "loader": {"workers": 0}}
    spec |= CASES[name] | changes
    dataset = OBJECTS[spec.pop("object")]() if "object" in spec else None
    return bw.registry.build(spec, split=split if name in SPLITS else None, dataset=dataset)


def delivered(pipeline):
    """What tells the samples of each batch apart, as a line of text."""
    return [" | ".join(_columns(batch)) for batch in pipeline]


def _columns(batch):
    if "xs" in batch:
        yield " ".join(batch["class"])
        return
    if "image" in batch:
        yield " ".join(str(int(np.asarray(image).max())) for image in batch["image"])
    for field in ("id", "label"):
        if field in batch:
            yield " ".join(str(it) for it in np.asarray(batch[field]).tolist())


def _rows_of(pipeline):
    index = pipeline.index if hasattr(pipeline, "index") else pipeline.feed.scheduler._index
    return index.all_rows().tolist()


def record(name):
    pipeline = build(name)
    pipeline.set_epoch(1)
    next(batches := iter(pipeline))
    recorded = {"state": pipeline.state_dict(), "remaining": delivered(batches)}
    if name in MOVED:  # As the changelog says to list them.
        splits = ("train", "valid")
        recorded["rows"] = {it: _rows_of(build(name, it)) for it in splits}
    return recorded


if __name__ == "__main__":
    fixture, lines = Path(sys.argv[1]).resolve(), []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(write_data(Path(folder)))
        for case in CASES:
            try:
                lines.append(f" {json.dumps(case)}: {json.dumps(record(case))}")
            except bw.BatchwrightError as error:
                print(f"{case}: {error!s:.200}")
    fixture.write_text("{\n" + ",\n".join(lines) + "\n}\n")
