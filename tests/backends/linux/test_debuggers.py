"""A test that stands at a breakpoint of the real debugpy is seen by the editor, and no time limit ends it."""

import json
import socket
import sys
import threading
import time

import pytest

from ...support import GUARD, ISOLATE, blamed, wait_for

LIMIT = 3
#: For runs in which debugpy starts under the limit, which takes seconds.
LONG_LIMIT = 12
PORTABLE = {"PYTEST_NATIVECRASH_PORTABLE": "1"}
LISTEN = """
    import debugpy, os, pathlib
    def attach():
        _, port = debugpy.listen(("127.0.0.1", 0))
        pathlib.Path("new").write_text(str(port)); os.rename("new", "port")
        debugpy.wait_for_client()
"""


class Editor(threading.Thread):
    """Speaks enough of the Debug Adapter Protocol to stay at line 4 beyond the limit, in every process."""

    def __init__(self, project, port, stops, arguments=None, limit=LIMIT):
        super().__init__(daemon=True)
        self.project, self.port, self.stops, self.arguments = project, port, stops, arguments or {"justMyCode": True}
        self.limit = limit
        self.start()

    def run(self):
        while True:
            try:
                self.connection = socket.create_connection(("127.0.0.1", self.port))
                break
            except ConnectionRefusedError:
                time.sleep(0.1)
        with self.connection, self.connection.makefile("rb") as stream:
            self.send("initialize", adapterID="test", pathFormat="path")
            self.send("attach", **self.arguments)
            while header := stream.readline():
                stream.readline()
                message = json.loads(stream.read(int(header.split()[1])))
                self.hear(message.get("event"), message.get("body"))

    def hear(self, event, body):
        if event == "initialized":
            source = {"path": str(self.project.folder / "test_it.py")}
            self.send("setBreakpoints", source=source, breakpoints=[{"line": 4}])
            self.send("configurationDone")
        elif event == "debugpyAttach":
            Editor(self.project, body["connect"]["port"], self.stops, body, self.limit)
        elif event == "stopped":
            self.stops.append(body["reason"])
            time.sleep(self.limit + 1.5)
            self.send("continue", threadId=body["threadId"])
        elif event == "terminated":
            self.connection.shutdown(socket.SHUT_RDWR)

    def send(self, command, **arguments):
        self.sequence = getattr(self, "sequence", 0) + 1
        data = json.dumps({"seq": self.sequence, "type": "request", "command": command, "arguments": arguments})
        self.connection.sendall(f"Content-Length: {len(data)}\r\n\r\n{data}".encode())


def write_test(project, first_line="pass"):
    project.write(LISTEN, "editor.py")
    project.write(f"import editor\ndef test_it():\n    {first_line}\n    assert len('ab') == 2")


def debugged(project, *flags, env=None, limit=LIMIT):
    process, stops = project.start(*flags, env=env), []
    if wait_for((project.folder / "port").exists):
        Editor(project, int(project.read("port")), stops, limit=limit)
    return project.finish(process, 60), stops


@pytest.mark.parametrize(
    ("mode", "env"), [(GUARD, {}), (ISOLATE, {}), (GUARD, PORTABLE)], ids=["guard", "isolate", "portable"]
)
def test_pytest_that_the_editor_has_started(project, mode, env):
    write_test(project)
    project.write("from faults import lib\ndef test_crash(): lib.null_pointer()", "test_first.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    python = (sys.executable, "-m", "debugpy", "--listen", f"127.0.0.1:{port}", "--wait-for-client", "-m", "pytest")
    process, stops = project.start(mode, f"--native-crash-timeout={LIMIT}", python=python, env=env), []
    Editor(project, port, stops)
    run = project.finish(process, 90)
    assert (run.outcomes, stops) == ({"test_crash": "failure", "test_it": "passed"}, ["breakpoint"])
    assert env or blamed(run.crash()) == "paint::blue_of"


def test_isolated_child_of_a_process_that_the_editor_has_joined(project):
    write_test(project)
    project.write("import editor\neditor.attach()", "conftest.py")
    run, stops = debugged(project, ISOLATE, "-p", "pytest_timeout", f"--timeout={LIMIT}", "--timeout-method=thread")
    assert (run.outcomes, stops) == ({"test_it": "passed"}, ["breakpoint"])


@pytest.mark.parametrize("env", [{}, PORTABLE], ids=["linux", "portable"])
def test_debugger_that_a_test_starts_under_its_running_limits(project, env):
    write_test(project, "editor.attach()")
    limits = [f"--native-crash-timeout={LONG_LIMIT}"]
    if pytest.version_tuple >= (9,):
        limits += ["-o", f"faulthandler_timeout={LONG_LIMIT}", "-o", "faulthandler_exit_on_timeout=true"]
    project.write("import debugpy", "conftest.py")
    run, stops = debugged(project, *limits, env=env, limit=LONG_LIMIT)
    assert (run.outcomes, stops) == ({"test_it": "passed"}, ["breakpoint"])


def test_limit_holds_while_debugpy_only_listens(project):
    project.write("import debugpy, time\ndebugpy.listen(('127.0.0.1', 0))\ndef test_it(): time.sleep(100)")
    project.write("import debugpy.server.api", "conftest.py")
    crash = project.run(f"--native-crash-timeout={LONG_LIMIT}", "-x").crash()
    assert (crash.kind, crash.phase) == ("timeout", "call")
