"""The sources that need pyarrow, which is imported only when one of them is opened."""
