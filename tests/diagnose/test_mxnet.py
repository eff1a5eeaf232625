"""The real MXNet, and the examples."""

import importlib.util
import sys
from pathlib import Path

import pytest

from ..support import GUARD, by_id, missing

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def mxnet(project):
    if sys.version_info >= (3, 12):
        pytest.skip("MXNet needs Python 3.11 or older")
    return project if importlib.util.find_spec("mxnet") else missing("mxnet")


def test_example_without_a_compiler(project):
    run = project.write((EXAMPLES / "test_checksum.py").read_text()).run(GUARD)
    assert run.outcomes == {"test_bytes": "passed", "test_number": "failure", "test_nothing": "passed"}
    assert "crc32" in run.crash().signature
    assert run.crash().fault_address == "0x2a"


def test_crash_in_an_engine_thread_from_crash_to_line(mxnet):
    run = mxnet.write((EXAMPLES / "test_mxnet.py").read_text()).run("--native-crash-diagnose", timeout=300)
    crash = run.crash()
    assert run.outcomes == {"test_unknown_label": "failure", "test_known_labels": "passed"}
    assert "Kernel<mxnet::op::scatter_nd" in crash.culprit.function
    assert "in an MXNet engine thread" in run.failure("test_unknown_label").text
    assert crash.python_location.line == run.line_of("total.asscalar()")
    assert (
        by_id(crash.advice)["naive-engine"].command
        == f"MXNET_ENGINE_TYPE=NaiveEngine pytest --native-crash {crash.nodeid}"
    )
    assert by_id(crash.experiments)["naive-engine"].python_location.line == run.line_of("scatter_nd")


LATE_ERROR = """
    import mxnet as mx
    def test_it():
        deviation = mx.nd.array([-1.0])
        noise = mx.nd.random.normal(0, -1.0, shape=(3,))
        assert (noise + deviation).asnumpy().any()
"""


def test_late_error_stays_an_ordinary_failure_and_gains_a_record(mxnet):
    run = mxnet.write(LATE_ERROR).run(GUARD)
    crash = run.crash()
    assert (crash.fatal, crash.kind, crash.python_location.line) == (False, "check-failed", 5)
    assert run.failure("test_it").message.startswith("mxnet.base.MXNetError")
    assert "MXNET_ENGINE_TYPE=NaiveEngine" in run.failure("test_it").text


def test_late_error_is_traced_to_its_line_and_function(mxnet):
    run = mxnet.write(LATE_ERROR).run("--native-crash-diagnose", timeout=300)
    found = by_id(run.crash().experiments)["naive-engine"]
    assert found.python_location.line == 4
    assert "libmxnet" in found.culprit.library
    assert run.failure("test_it").text.startswith("Diagnosis: deterministic")


def test_data_loader_worker(mxnet):
    run = mxnet.write("""
        import ctypes, mxnet as mx
        def decode(sample): return ctypes.string_at(sample)
        def test_it():
            samples = mx.gluon.data.SimpleDataset([8]).transform(decode)
            list(mx.gluon.data.DataLoader(samples, batch_size=1, num_workers=1, timeout=3))
    """).run(GUARD)
    assert run.outcomes == {"test_it": "failure"}
    assert (run.crash().process, run.crash().python_location.function) == ("subprocess", "decode")
