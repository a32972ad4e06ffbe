"""The layouts that the built-in datasets read, for `init` and `check`."""

import batchwright as bw

__all__ = ["batchwright_recognise"]


@bw.hookimpl
def batchwright_recognise(download: bw.Download) -> bw.Guess | None:
    from batchwright.plugins.detection import layouts
    from batchwright.plugins.recognisers import few_shot, files, folders, masks, shards, tables

    hints = download.hints
    boxes = () if hints.label or hints.masks else layouts.RECOGNISERS
    most_particular_first = (
        *(boxes if hints.recipe in layouts.RECIPES else ()),  # VOC has masks too.
        few_shot.omniglot,
        files.arrays,
        shards.webdataset,
        masks.images_and_masks,
        *boxes,
        tables.tables_beside_images,
        few_shot.list_of_classes,
        shards.parquet,
        files.table_alone,
        folders.image_folders,
    )
    return next(filter(None, (recognise(download) for recognise in most_particular_first)), None)
