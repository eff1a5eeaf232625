"""An experiment claims only what its rerun showed."""

import importlib.util

import pytest

from ..support import by_id

DIAGNOSE = "--native-crash-diagnose"


def test_jax_is_traced_to_the_line_that_dispatched(project):
    if not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed")
    run = project.write("""
        import ctypes, mmap, jax, numpy
        def test_it():
            memory = mmap.mmap(-1, 4 * 1500 * 1500)
            table = numpy.frombuffer(memory, "float32").reshape(1500, 1500)
            shared = jax.device_put(table, may_alias=True)
            square = jax.jit(lambda a: (a @ a).sum())
            square(shared).block_until_ready()
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(table.ctypes.data), len(memory), 0)
            total = square(shared)
            float(total)
    """).run(DIAGNOSE, timeout=300)
    assert by_id(run.crash().experiments)["jax-sync-dispatch"].python_location.line == run.line_of("total = ")


def test_a_switch_that_the_program_overrules_gives_no_line(project):
    if not importlib.util.find_spec("mxnet"):
        pytest.skip("MXNet has no wheel here")
    run = project.write("""
        import os
        os.environ["MXNET_ENGINE_TYPE"] = "ThreadedEnginePerDevice"
        import mxnet as mx
        def test_it(): mx.nd.scatter_nd(mx.nd.ones((1,)), mx.nd.array([[900000000]]), shape=(4,)).wait_to_read()
    """).run(DIAGNOSE, timeout=300)
    found = by_id(run.crash().experiments)["naive-engine"]
    assert (found.crashes, found.python_location) == (1, None)
