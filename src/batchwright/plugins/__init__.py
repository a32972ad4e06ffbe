"""The built-in components. They use only what any other plugin can."""

import batchwright as bw
from batchwright.plugins.collates import *
from batchwright.plugins.datasets import *
from batchwright.plugins.datasets.shards import *
from batchwright.plugins.datasets.tables import *
from batchwright.plugins.detection import *
from batchwright.plugins.recognisers import *
from batchwright.plugins.samplers import *
from batchwright.plugins.transforms import *
from batchwright.plugins.transforms.pixels import *


@bw.hookimpl
def batchwright_components() -> list[bw.Component]:
    return [value for value in globals().values() if isinstance(value, bw.Component)]
