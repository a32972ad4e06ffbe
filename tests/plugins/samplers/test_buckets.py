import numpy as np
import pytest
from PIL import Image

import batchwright as bw
from batchwright import registry

COUNT = 403
RNG = np.random.default_rng(0)
SIZES = np.array([[480, 640], [640, 480], [427, 640], [500, 500]])[RNG.integers(4, size=COUNT)]
DATA = bw.Table(
    {
        "id": np.arange(COUNT),
        "height": SIZES[:, 0],
        "width": SIZES[:, 1],
        "length": RNG.integers(1000, size=COUNT),
        "name": ["a"] * COUNT,
    }
)


def build(by, rank=None, world_size=None, batch_size=4, data=DATA, **more):
    spec = {"sampler": {"type": "bucketed", "by": by, **more}, "batch_size": batch_size}
    return registry.build(spec, dataset=data, rank=rank, world_size=world_size)


def ids(batches):
    return [it for batch in batches for it in batch["id"].tolist()]


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_each_sample_comes_once_in_batches_of_one_aspect(ranks):
    each = [list(build("aspect", rank, ranks)) for rank in range(ranks)]
    batches = [batch for own in each for batch in own]
    assert len(set(map(len, each))) == 1
    assert sorted(ids(batches)) == list(range(COUNT))
    mixed = sum(len((it["width"] / it["height"]).unique()) > 1 for it in batches)
    assert mixed <= 3 + 2 * ranks  # One between two buckets, and those of the last two steps.


def test_lengths_are_alike_and_each_epoch_is_shuffled_anew():
    pipeline = build("length")
    first, second = list(pipeline), list(pipeline)
    assert np.median([np.ptp(it["length"].numpy()) for it in first]) < 1000 / 16
    means = [it["length"].float().mean() for it in first]
    assert abs(np.corrcoef(means, np.arange(len(means)))[0, 1]) < 0.3
    groups = [{frozenset(ids([it])) for it in epoch} for epoch in (first, second)]
    assert len(groups[0] & groups[1]) < 3


def test_it_resumes_on_other_ranks():
    before = build("length", 0, 1, batch_size=8, group=8)
    seen = ids(before.steps(9))
    for rank in range(2):
        after = build("length", rank, 2, group=8)
        after.load_state_dict(before.state_dict())
        seen += ids(after)
    assert sorted(seen) == list(range(COUNT))


def test_without_stored_sizes_the_aspects_are_those_of_the_upright_files(tmp_path):
    paths = [str(tmp_path / f"{it}.jpg") for it in range(24)]
    for at, path in enumerate(paths):
        (exif := Image.Exif())[0x0112] = 6 if at % 2 else 1
        Image.new("RGB", (30, 10)).save(path, exif=exif)
    pipeline = build("aspect", data=bw.Table({"path": paths, "id": np.arange(24)}))
    assert [len((it["id"] % 2).unique()) for it in pipeline] == [1] * 6


@pytest.mark.parametrize(
    ("by", "message"), [("name", "one finite number"), ("lenght", "length"), ("aspect", "`width`")]
)
def test_a_wrong_field_is_refused(by, message):
    with pytest.raises(bw.DataError, match=message):
        build(by, data=bw.Table({it: DATA.columns[it] for it in ("name", "length")}))


def test_each_build_reads_the_files_once_as_they_then_are(tmp_path, monkeypatch):
    paths, reads, read_each = (
        [str(tmp_path / f"{it}.png") for it in range(24)],
        [],
        bw.storage.read_each,
    )
    monkeypatch.setattr(bw.storage, "read_each", lambda it: reads.append(1) or read_each(it))
    for is_wide in np.arange(24) % 2 == 0, np.arange(24) < 12:
        for path, wide in zip(paths, is_wide, strict=True):
            Image.new("RGB", (30, 10) if wide else (10, 30)).save(path)
        pipeline = build("aspect", data=bw.Table({"path": paths, "wide": is_wide}))
        assert [len(it["wide"].unique()) for it in pipeline.steps(12)] == [1] * 12
    assert len(reads) == 2
