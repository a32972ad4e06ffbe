"""`init` on images that 8 bits cannot hold."""

import numpy as np
import pytest
import tifffile

from batchwright import registry


@pytest.mark.parametrize("bands", [1, 13])
def test_they_are_loaded_as_stored(run, tmp_path, bands):
    for at in range(6):
        (folder := tmp_path / "data" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(
            folder / f"{at}.tif",
            np.full((32, 32, bands), 4000 + at, "u2").squeeze(),
            photometric=1,
            planarconfig=1,
        )
    run("init", "data")
    assert "from 4000 to 4005" in (tmp_path / "spec.yaml").read_text()
    assert registry.build("spec.yaml").batch(0)["image"].shape[1:] == (bands, 32, 32)
