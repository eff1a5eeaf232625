"""A debuginfod server is asked only when the user says so. The server here is the test's own, and has nothing."""

import http.server
import threading

import pytest

from ....support import GUARD, blamed, need


@pytest.fixture
def server():
    class NotFound(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), NotFound) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def without_lines(build):
    return build("-Wl,--build-id", source="levels.cpp")


@pytest.mark.parametrize("mode", ["off", "attach"], ids=["unwinder", "gdb"])
@pytest.mark.parametrize("wanted", [False, True], ids=["default", "wanted"])
def test_the_server_is_asked_only_on_request(new_project, without_lines, server, mode, wanted):
    need("gdb")  # It brings libdebuginfod, without which libdw asks nobody.
    project = new_project(without_lines).write("from faults import lib\ndef test_it(): lib.other_caller()")
    env = {
        "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
        "DEBUGINFOD_CACHE_PATH": str(project.folder / "cache"),
        "no_proxy": "127.0.0.1",
    }
    run = project.run(GUARD, f"--native-crash-gdb={mode}", *["-o", "native_crash_debuginfod=true"] * wanted, env=env)
    assert (blamed(run.crash()), bool(server.asked)) == ("mesh::corner", wanted)
