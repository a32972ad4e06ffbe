import gc
import multiprocessing
import os
import signal
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from PIL import Image
from support import noise, write_folder

from batchwright import registry
from batchwright.glyphs import draw_alphabet
from batchwright.specs.catalog import Catalog, catalog

# Libraries that the tests import must not look anything up.
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)  # The mock of the Hub answers at once.

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would search all the libraries, for most of a second.
    multiprocessing.set_forkserver_preload(["torch"])


@pytest.fixture(scope="session")
def data():
    if "BATCHWRIGHT_TEST_DATA" not in os.environ:
        pytest.skip("needs the public test data: set BATCHWRIGHT_TEST_DATA")
    return Path(os.environ["BATCHWRIGHT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def omniglot_tree(data, tmp_path_factory):
    """The alphabets of both archives in one folder."""
    root = tmp_path_factory.mktemp("omniglot") / "data"
    for name in ("images_background", "images_evaluation"):
        zipfile.ZipFile(data / f"omniglot/{name}.zip").extractall(root)
        for alphabet in (root / name).iterdir():
            alphabet.rename(root / alphabet.name)
    return root


@pytest.fixture(scope="session")
def glyphs(tmp_path_factory):
    """A class list of 6 characters in 4 rotations, with 8 images each."""
    return draw_alphabet(tmp_path_factory.mktemp("glyphs"), characters=6, writers=8)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """3 classes of 8 noisy images, of many sizes. Shared: do not change it."""
    return write_folder(tmp_path_factory.mktemp("photos"), dict.fromkeys("abc", 8), size=None)


@pytest.fixture
def children():
    """Gives the worker processes that this test has started and that are still alive."""
    gc.collect()
    earlier = set(multiprocessing.active_children())
    return lambda: [child for child in multiprocessing.active_children() if child not in earlier]


@pytest.fixture(scope="session", autouse=True)
def _test_components():
    import components

    for component in components.ALL:
        registry.register(component)


@pytest.fixture(scope="session", autouse=True)
def _interrupts_are_raised():
    """Shells ignore SIGINT in background jobs."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _nothing_is_written_to_the_home_folder(tmp_path_factory):
    os.environ.update(
        BATCHWRIGHT_INDEX_DIR=str(tmp_path_factory.mktemp("indexes")),
        HF_HOME=str(tmp_path_factory.mktemp("huggingface")),
    )


@pytest.fixture
def desk(tmp_path):
    """A folder with the `flowers` that the pages speak of."""
    for label, name in enumerate(["daisy", "roses", "tulips"]):
        (tmp_path / "flowers" / name).mkdir(parents=True)
        for number in range(10):
            image = Image.fromarray(noise(4, 5, seed=10 * label + number) // 2 + 60 * label)
            image.resize((120, 90 + number)).save(tmp_path / f"flowers/{name}/{number}.jpg")
    return tmp_path


@pytest.fixture
def rediscover(monkeypatch):
    """A function that has the catalog look for plugins anew, until the test ends."""
    return lambda: monkeypatch.setattr(catalog, "__dict__", vars(Catalog()))
