"""The global random generators go on from one process to the next."""

import pytest

from ..support import GUARD, ISOLATE

pytest.importorskip("numpy")

DRAWS = """
    import numpy, os, pytest, random
    from faults import lib
    {mark}
    @pytest.mark.parametrize("turn", range(5))
    def test_it(turn):
        if turn in (1, 3) and {crashes_first}:
            assert "PLAIN" not in os.environ
            lib.aborts()
        print(random.random(), numpy.random.standard_normal(), file=open("draws", "a"), flush=True)
        if turn in (1, 3): lib.aborts()
"""
SEED = "random.seed(3); numpy.random.seed(3)"
SEEDERS = {
    "import": f"import numpy, random\n{SEED}",
    "fixture": f"import numpy, pytest, random\n@pytest.fixture(scope='session', autouse=True)\ndef seed(): {SEED}",
}
MODES = {
    "guard": (GUARD, ""),
    "fork": (ISOLATE, ""),
    "spawn": (GUARD, "pytestmark = pytest.mark.isolate(start='spawn')"),
}


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_unseeded_tests_never_draw_the_same(project, mode):
    project.write("import numpy.random", "conftest.py").write(DRAWS.format(mark="", crashes_first=False)).run(mode)
    assert len(set(project.read("draws").split())) == 10


@pytest.mark.parametrize("seeder", SEEDERS)
@pytest.mark.parametrize("mode", MODES)
def test_seeded_tests_draw_what_they_draw_under_plain_pytest(project, mode, seeder):
    flag, mark = MODES[mode]
    project.write(SEEDERS[seeder], "conftest.py").write(DRAWS.format(mark="", crashes_first=True))
    project.run(env={"PLAIN": "1"})
    project.write(DRAWS.format(mark=mark, crashes_first=True)).run(flag)
    draws = project.read("draws").splitlines()
    assert draws[:3] == draws[3:]
