import shutil

import pytest
import s3
from arrow_support import assert_like_the_folder, hugging_face, png, write
from support import refused

from batchwright import registry
from batchwright.storage import remote

URL = f"s3://{s3.BUCKET}"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS (`weed`) on the PATH")
    with s3.server(tmp_path_factory.mktemp("s3")) as (_, client):
        yield client


def test_a_bucket_gives_the_batches_of_the_folder(client, photos, tmp_path):
    hugging_face(photos).to_parquet(tmp_path / "a.parquet", batch_size=5)
    client.put(f"{tmp_path}/a.parquet", f"{URL}/photos/a.parquet")
    spec = {"dataset": {"type": "parquet", "path": f"{URL}/photos/*.parquet"}}
    assert_like_the_folder(photos, spec | {"cache": {"dir": tmp_path / "cache"}})
    refused(
        {"dataset": {"type": "parquet", "path": f"{URL}/gone.parquet"}}, "gone.parquet", "no such"
    )


@pytest.mark.slow
def test_eight_ranks_fetch_the_data_about_once(client, tmp_path, monkeypatch):
    images = [png(seed) for seed in range(1280)]
    write(
        tmp_path / "a.parquet",
        {"image": images},
        row_group_size=16,
        compression="none",
        write_statistics=False,
    )
    client.put(f"{tmp_path}/a.parquet", f"{URL}/ranks.parquet")
    dataset = {"type": "parquet", "path": f"{URL}/ranks.parquet"}
    spec = {
        "dataset": dataset,
        "sampler": "block_shuffle",
        "batch_size": 16,
        "cache": False,
        "loader": {"workers": 0},
    }
    ranks = [registry.build(spec, rank=rank, world_size=8) for rank in range(8)]
    sizes, read = [], remote.read
    monkeypatch.setattr(remote, "read", lambda *at: sizes.append(at[2]) or read(*at))
    assert sorted(it for rank in ranks for batch in rank for it in batch["image"]) == sorted(images)
    assert 0 < sum(sizes) < 1.3 * sum(map(len, images))
