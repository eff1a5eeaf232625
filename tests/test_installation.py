"""Installed files are told from a project's own by their paths."""

import sysconfig

import pytest

from pytest_nativecrash import installation


@pytest.mark.parametrize(
    ("path", "package", "is_standard"),
    [
        ("/v/lib/python3.12/site-packages/numpy/core/x.py", "numpy", False),
        ("/usr/lib/python3/dist-packages/numpy.libs/libz.so", "numpy.libs", False),
        ("C:\\v\\Lib\\site-packages\\numpy\\x.py", "numpy", False),
        ("/v/lib/python3.12/site-packages/six.py", None, False),
        ("/usr/lib64/python3.14t/json/decoder.py", None, True),
        ("C:\\Python312\\Lib\\json\\decoder.py", None, True),
    ],
)
def test_an_installed_file(path, package, is_standard):
    assert installation.is_installed(path)
    assert (installation.package_of(path), installation.is_in_standard_library(path)) == (package, is_standard)


@pytest.mark.parametrize("path", ["/w/tests/test_x.py", "/w/my-site-packages/x.py", "/w/lib/python_tools/x.py", ""])
def test_a_projects_own_file(path):
    assert not installation.is_installed(path)


def test_a_free_threaded_build_is_recognised():
    assert bool(sysconfig.get_config_var("Py_GIL_DISABLED")) == installation.IS_FREE_THREADED
