"""A release without the private API that we use is refused, and faults that we swallow are logged."""

import pytest

from ..support import GUARD

TEST = "import pytest\n@pytest.mark.isolate\ndef test_it(): open('ran', 'w')"


@pytest.mark.parametrize("flags", [(GUARD,), ()], ids=["guard", "marker"])
def test_missing_name_is_refused_before_any_test(project, flags):
    project.write("import _pytest.skipping\ndel _pytest.skipping.xfailed_key", "later_pytest.py")
    run = project.write(TEST).run(*flags, "-p", "later_pytest", json=False)
    assert run.status == 4
    assert f"does not work with pytest {pytest.__version__}, which has no _pytest.skipping.xfailed_key" in run.output
    assert not (project.folder / "ran").exists()


def test_swallowed_exception_is_in_the_debug_log(project):
    project.write("def test_it(record_property): record_property('callback', lambda: None)").run(GUARD, "--debug")
    assert "pickle local object" in project.read("pytestdebug.log").replace("get local", "pickle local")
