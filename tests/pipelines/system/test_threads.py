import pytest
from support import python


@pytest.mark.parametrize("loader", [{"workers": 2}, {"multiprocessing_context": "fork"}])
@pytest.mark.slow
def test_a_script_may_end_in_the_middle_of_a_pass(loader):
    script = f"""
import logging, torch, batchwright as bw
from support import numbers_spec

@bw.transform(releases_gil=True)
def multiply(sample, *, rng):
    torch.ones(300, 300) @ torch.ones(300, 300)
    return sample

logging.disable(logging.WARNING)  # Such as the word about compiling.
spec = numbers_spec(20_000, transforms=[multiply], batch_size=400, loader={loader})
batches = iter(bw.registry.build(spec))
next(batches)
"""
    result = python("-c", script)
    assert result.stderr == ""
