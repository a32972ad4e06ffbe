"""Our reading of pages, against what was written, under each option of the writer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from arrow_support import write

import batchwright as bw
from batchwright.plugins.datasets.tables import parquet
from batchwright.plugins.datasets.tables.arrow import pages
from batchwright.plugins.datasets.tables.arrow import parquet as files


def values():
    rng = np.random.default_rng(0)
    made = [rng.bytes(size) for size in rng.integers(0, 9000, 90)]
    made[5:25] = [made[4]] * 20
    made[30:33] = rng.bytes(150_000), b"abc" * 50_000, b""
    made[40:60], made[70] = [None] * 20, None
    return made


def column(path):
    return parquet(path=str(path)).columns["image"]


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "row_group_size": 20, "write_page_checksum": True},
        {"write_batch_size": 7, "data_page_size": 1, "dictionary_pagesize_limit": 40_000},
        {"use_dictionary": False, "column_encoding": "DELTA_LENGTH_BYTE_ARRAY"},
    ],
)
def test_any_row_is_what_was_written(tmp_path, monkeypatch, codec, version, options):
    monkeypatch.setattr(files, "_LARGEST_BLOCK", 200_000)
    monkeypatch.setattr(files, "_SMALLEST_PART", 50_000)
    written, rows = values(), np.random.default_rng(1).permutation(90)
    forms = {
        "plain": written,
        "struct": [
            None if at == 41 else {"bytes": it, "path": "a" if it else None}
            for at, it in enumerate(written)
        ],
    }
    for name, form in forms.items():
        write(
            tmp_path / name,
            {"image": form},
            compression=codec,
            data_page_version=version,
            **options,
        )
        stored = column(tmp_path / name)
        assert [stored.read(rows[at : at + 1])[0] for at in range(30)] == [
            written[it] for it in rows[:30]
        ]
        assert stored.values() == written
        if "write_batch_size" in options and codec != "lz4":
            assert len(stored.edges) > 4


def test_a_column_that_cannot_be_null(tmp_path):
    written = [it for it in values() if it is not None]
    table = pa.table([written], pa.schema([pa.field("image", pa.large_binary(), nullable=False)]))
    write(tmp_path / "a.parquet", table)
    assert column(tmp_path / "a.parquet").values() == written


def test_snappy_is_not_cut_where_a_copy_reaches_back():
    start = bytes(range(256)) * 256
    literal = b"\xf4\xff\xff" + start
    stream = (
        pages._to_varint(2 * len(start) + 4)
        + 2 * literal
        + b"\x0f"
        + (70_000).to_bytes(4, "little")
    )
    assert len(pa.decompress(stream, 2 * len(start) + 4, "snappy")) == 2 * len(start) + 4
    assert [it.size for it in pages._snappy_pieces(memoryview(stream), 0)] == [2 * len(start) + 4]


@pytest.mark.parametrize("codec", ["none", "snappy"])
def test_build_reads_no_image_and_a_row_costs_about_its_size(tmp_path, monkeypatch, codec):
    rng = np.random.default_rng(0)
    written = [rng.bytes(100_000) for _ in range(100)]
    write(tmp_path / "a.parquet", {"image": written, "label": range(100)}, compression=codec)
    sizes, read = [], bw.storage.disk.read
    monkeypatch.setenv("BATCHWRIGHT_INDEX_DIR", str(tmp_path / "indexes"))
    monkeypatch.setattr(bw.storage.disk, "read", lambda *at: sizes.append(at[2]) or read(*at))
    stored = column(tmp_path / "a.parquet")
    assert 0 < sum(sizes) < 140_000
    stored.read(np.array([0]))
    stored = column(tmp_path / "a.parquet")  # As another worker or run has it.
    sizes.clear()
    assert [stored.read(np.array([row]))[0] for row in range(100)] == written
    assert 10_000_000 <= sum(sizes) < 18_000_000


def test_damage_anywhere_gives_an_error_that_names_the_file_or_else_bytes(tmp_path):
    path, refusals = tmp_path / "a.parquet", []
    write(
        path,
        {"image": [b"a" * 30, None, b"b" * 20] * 4, "label": ["x", "y"] * 6},
        store_schema=False,
    )
    good = path.read_bytes()
    for at in range(0, len(good), 2):
        path.write_bytes(good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :])
        try:
            table = parquet(path=str(path), image_column="image", label_column="label")
            assert len(table.columns["image"].values()) == 12
        except bw.DataError as error:
            refusals.append(str(error))
    assert len(refusals) > 50
    assert [it for it in refusals if str(path) not in it] == []


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_damaged_page_header_gives_the_right_bytes_or_an_error(
    tmp_path, codec, version, use_dictionary
):
    written = [None if at == 5 else np.random.default_rng(at).bytes(20 + at) for at in range(16)]
    options = {"compression": codec, "data_page_version": version, "use_dictionary": use_dictionary}
    options |= {"write_page_checksum": True, "write_statistics": False}
    write(
        path := tmp_path / "a", {"image": written}, data_page_size=99, write_batch_size=8, **options
    )
    chunk, good = pq.read_metadata(path).row_group(0).column(0), path.read_bytes()
    refusals = 0
    for at in {*range(4, 36), *range(chunk.data_page_offset, chunk.data_page_offset + 32)}:
        for byte in (0, 255, *(good[at] ^ 1 << bit for bit in range(8))):
            data = good[:at] + bytes([byte]) + good[at + 1 :]

            def fetch(start, size, data=data):
                return data[start : start + size]

            try:
                found = pages.locate(fetch, 4, chunk.total_compressed_size, chunk.compression, 1)
                values = found.read(np.arange(len(found.spans)), fetch)
            except Exception:
                values = []
            refusals += len(values) != 16  # The footer's count of rows shows that too.
            assert values == written or len(values) != 16, (at, byte)
    assert refusals > 100


@pytest.mark.parametrize("is_used", [False, True])
def test_bit_packed_levels_that_spark_lists_but_does_not_use(tmp_path, is_used):
    written = [b"a", b"bc"] * 4
    options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    write(path := tmp_path / "a.parquet", {"image": written}, data_page_version="1.0", **options)
    data = path.read_bytes().replace(b"\x19\x25\x06\x00", b"\x19\x25\x08\x00")  # The footer's list.
    if is_used:
        data = data.replace(b"\x15\x10\x15\x00\x15\x06", b"\x15\x10\x15\x00\x15\x08")
    path.write_bytes(data)
    assert "BIT_PACKED" in pq.read_metadata(path).row_group(0).column(0).encodings
    assert column(path).reads_whole_blocks == is_used
    assert is_used or column(path).values() == written
