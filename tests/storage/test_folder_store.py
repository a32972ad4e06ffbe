import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from batchwright.storage.folder_store import PAGE, FolderStore, stores_in


def test_values_of_any_size_come_back_under_their_own_name_and_key(tmp_path):
    values = [np.random.default_rng(0).bytes(size) for size in (0, 1, PAGE, 3 * PAGE + 1)]
    keys = [b"", b"a", b"a\0", b"long" * 99]
    assert FolderStore(tmp_path, b"one").put(keys, values)
    assert FolderStore(tmp_path, b"one").get([*keys, b"b"]) == [*values, None]
    assert FolderStore(tmp_path, b"two").get(keys) == [None] * 4


def test_the_index_grows_under_many_writers_and_loses_nothing(tmp_path):
    store, keys = FolderStore(tmp_path, b""), [b"%d" % number for number in range(3000)]
    parts = [keys[at::60] for at in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda part: pickle.loads(pickle.dumps(store)).put(part, part), parts))
    assert store.get(keys) == keys
    assert stores_in(tmp_path)[0].entries() == 3000


def test_only_the_pages_that_are_read_must_be_intact(tmp_path):
    store, value = FolderStore(tmp_path, b""), np.random.default_rng(0).bytes(4 * PAGE)
    store.put([b"key"], [value])
    (file,) = tmp_path.glob("*.cache")
    file.write_bytes(file.read_bytes()[:-3] + b"bad")
    (record,), buffer = store.find([b"key"]), bytearray(len(value))
    assert record.read_into(buffer, PAGE + 1, 3 * PAGE)
    assert buffer == bytes(PAGE) + value[PAGE : 3 * PAGE] + bytes(PAGE)
    assert not record.read_into(buffer, PAGE + 1, 3 * PAGE + 1)
    assert store.get([b"key"]) == [None]


def test_one_has_its_turn_at_a_time(tmp_path):
    store = FolderStore(tmp_path, b"")
    with store.turn(b"a"), store.turn(b"a", False) as same, store.turn(b"b", False) as other:
        assert (same, other) == (False, True)
    assert not list(tmp_path.glob("*.lock"))
