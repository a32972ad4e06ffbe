"""Make each rank pause at exit, so that gloo's threads let go of their last tensors.

They outlive `destroy_process_group` while a model holds the group, and one that asks for the GIL
as the interpreter shuts down aborts the process.
"""

import atexit
import os
import time

if "TORCHELASTIC_RUN_ID" in os.environ:
    atexit.register(time.sleep, 0.5)
