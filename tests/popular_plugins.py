"""A few tests that use each of the most used pytest plugins, for the comparison in `test_drawn_suites.py`."""

from typing import NamedTuple

WITHOUT_XDIST = ("guard", "isolate", "module")


class Plugin(NamedTuple):
    entry_point: str
    tests: str = ""
    flags: str = ""
    files: dict[str, str] = {}  # noqa: RUF012
    modes: tuple[str, ...] = (*WITHOUT_XDIST, "xdist")


ASYNC = "import pytest\n@pytest.mark.{}\nasync def test_awaits(): pass\n@pytest.mark.{}\nasync def test_raises(): 1 / 0"
SECOND_TIME = (
    "import conftest, pytest\n{}\ndef test_again(request): assert conftest.is_second_attempt(request.node.name)"
)
POPULAR = {
    "allure-pytest": Plugin("allure_pytest", "import allure\n@allure.title('A')\ndef test_a(): pass", "--alluredir=a"),
    "anyio": Plugin("anyio", ASYNC.format("anyio", "anyio")),
    "Faker": Plugin("faker", "def test_name(faker): assert faker.name() == 'Norma Fisher'"),
    "flaky": Plugin("flaky", SECOND_TIME.format("@pytest.mark.flaky(max_runs=2)")),
    "hypothesis": Plugin(
        "hypothesispytest",
        "from hypothesis import given, strategies\n@given(strategies.integers())\ndef test_small(n): assert n < 5",
    ),
    "pytest-asyncio": Plugin("asyncio", ASYNC.format("asyncio", "asyncio")),
    "pytest-base-url": Plugin("base_url", "def test_url(base_url): assert base_url == 'here'", "--base-url=here"),
    "pytest-bdd": Plugin(
        "pytest-bdd",
        "from pytest_bdd import given, scenario\n@given('a sum')\ndef a_sum(): pass\n"
        "@scenario('sums.feature', 'Adding')\ndef test_adding(): pass",
        files={"sums.feature": "Feature: Sums\n  Scenario: Adding\n    Given a sum"},
    ),
    "pytest-benchmark": Plugin("benchmark", "def test_int(benchmark): benchmark.pedantic(int)"),
    "pytest-check": Plugin(
        "check", "def test_soft(check): check.equal(1, 2)\ndef test_sound(check): check.equal(1, 1)"
    ),
    "pytest-cov": Plugin("pytest_cov", "def test_covered(): pass", "--cov=."),
    "pytest-dependency": Plugin(
        "dependency",
        "import pytest\n@pytest.mark.dependency()\ndef test_a(): pass\n"
        "@pytest.mark.dependency(depends=['test_it.py::test_a'], scope='session')\ndef test_b(): assert False",
        modes=WITHOUT_XDIST,
    ),
    "pytest-django": Plugin(
        "django",
        "def test_rows(django_user_model):\n    django_user_model.objects.create()\n"
        "    assert django_user_model.objects.count() == 1",
        "--ds=site_settings",
        {
            "site_settings.py": "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}\n"
            "INSTALLED_APPS = ['django.contrib.contenttypes', 'django.contrib.auth']"
        },
    ),
    "pytest-dotenv": Plugin("dotenv", "import os\ndef test_set(): assert os.environ['A']", files={".env": "A=1"}),
    "pytest-env": Plugin("env", "import os\ndef test_set(): assert os.environ['A']", "-o env=A=1"),
    # Under plain pytest too, other plugins forget a forked test, so this one comes last.
    "pytest-forked": Plugin(
        "pytest_forked", files={"test_z.py": "import pytest\n@pytest.mark.forked\ndef test_z(): 1 / 0"}
    ),
    "pytest-html": Plugin("html", "def test_row(): pass", "-p metadata --html=report.html"),
    "pytest-httpx": Plugin(
        "pytest_httpx",
        "import httpx\ndef test_get(httpx_mock): httpx_mock.add_response(); httpx.get('http://localhost')\n"
        "def test_unused(httpx_mock): httpx_mock.add_response()",
    ),
    "pytest-instafail": Plugin("instafail", "def test_fails(): assert False", "--instafail"),
    "pytest-json-report": Plugin("pytest_jsonreport", "def test_data(json_metadata): pass", "--json-report"),
    "pytest-mock": Plugin(
        "pytest_mock", "def test_mocks(mocker): mocker.patch('os.getpid'); mocker.patch('time.time')"
    ),
    "pytest-order": Plugin("pytest_order", "import pytest\n@pytest.mark.order('last')\ndef test_last(): pass"),
    "pytest-randomly": Plugin(
        "randomly",
        "import random\ndef test_draws(): assert random.random() < 0.5",
        "-p no:cacheprovider --randomly-seed=1",
    ),
    "pytest-repeat": Plugin("repeat", "import pytest\n@pytest.mark.repeat(2)\ndef test_twice(): pass"),
    "pytest-reportlog": Plugin("pytest_reportlog", "def test_line(): pass", "--report-log=log.jsonl"),
    "pytest-rerunfailures": Plugin("rerunfailures", SECOND_TIME.format("@pytest.mark.flaky(reruns=1)")),
    "pytest-retry": Plugin("pytest-retry", SECOND_TIME.format("@pytest.mark.flaky(retries=1)")),
    "pytest-socket": Plugin("socket", "import socket\ndef test_refused(): socket.socket()", "--disable-socket"),
    "pytest-split": Plugin("pytest-split", "def test_part(): pass", "--splits=1 --group=1"),
    "pytest-sugar": Plugin("sugar", "def test_fails(): assert False", "--force-sugar"),
    "requests-mock": Plugin(
        "requests_mock",
        "import requests\ndef test_get(requests_mock): requests_mock.get('http://localhost'); requests.get('http://localhost')",
    ),
    "syrupy": Plugin("syrupy", "def test_snapshot(snapshot): assert snapshot == 1", "--snapshot-update"),
    "time-machine": Plugin(
        "time_machine", "import time\ndef test_then(time_machine): time_machine.move_to(0); assert time.time() < 100"
    ),
}
