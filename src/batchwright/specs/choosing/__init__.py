"""`where`, `classes` and `limit`: the keys that choose rows of any dataset."""
