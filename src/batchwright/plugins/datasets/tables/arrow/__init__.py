"""The sources that need pyarrow, which is imported only when one of them is opened.

CSV files and lists do without it, since it would add some 70 MB to the process.
"""

import batchwright as bw

try:
    import pyarrow.parquet  # noqa: F401
except ImportError as error:
    raise bw.SpecError(
        f"this dataset needs pyarrow ({error}). Run: pip install 'batchwright[parquet]'"
    ) from error
