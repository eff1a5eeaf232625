"""Says how an interpreter is started for each `--native-crash-check`, and why it sometimes cannot be."""

from __future__ import annotations

import itertools
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..installation import IS_FREE_THREADED
from .debug_log import ignoring
from .stdlib import ctypes, open, os, shutil, signal, subprocess, tempfile

CHECKS = ("heap", "gc", "memory", "threads")
#: valgrind does these checks, each with the named tool.
TOOLS = {"memory": "memcheck", "threads": "helgrind"}
#: Time limits are multiplied by these. They are upper bounds, since a limit that is too short fails a healthy test.
_SLOWDOWNS = {"gc": 5, "memory": 50, "threads": 100}

_GLIBC_CHECKS = {"MALLOC_CHECK_": "3", "MALLOC_PERTURB_": "165"}
_GLIBC_CHECKER = "libc_malloc_debug.so.0"
#: This passes the options of a valgrind that the user has started on to the processes that start ours.
_USERS_OPTIONS = "PYTEST_NATIVECRASH_VALGRIND"
_PROBE_SECONDS = 120
#: valgrind writes its complaints into this file, such as of an instruction that it does not know.
OWN_MESSAGES = "valgrind.log"


class Start(NamedTuple):
    """The words that go before the interpreter, and the variables to add to its environment."""

    wrapper: list[str]
    env: dict[str, str]


def tool_for(checks: Collection[str]) -> str | None:
    return next((tool for check, tool in TOOLS.items() if check in checks), None)


def needs_new_interpreter(checks: Collection[str]) -> bool:
    """Tell whether a fork will not do. Only the collector can be changed in a running process."""
    return any(check != "gc" for check in checks)


def slowdown(checks: Collection[str]) -> int:
    return max((_SLOWDOWNS.get(check, 1) for check in checks), default=1)


def log_path(folder: str, pid: object, suffix: str = "xml") -> str:
    """Name a process's errors ("xml"), or the mark of how much was read ("read")."""
    return os.path.join(folder, f"valgrind-{pid}.{suffix}")


def start_for(checks: Collection[str], folder: str, suppressions: Sequence[str], env: Mapping[str, str]) -> Start:
    """Prepare the start of an interpreter whose environment would be `env`. valgrind writes into `folder`."""
    if not (tool := tool_for(checks)):
        return Start([], _debug_allocators(env) if "heap" in checks else {})
    # Python's own allocator hides its blocks from memcheck. A free-threaded Python will not start without it.
    added = {} if IS_FREE_THREADED or tool != "memcheck" else {"PYTHONMALLOC": "malloc"}
    users = [*env.get("VALGRIND_OPTS", "").split(), *shlex.split(env.get(_USERS_OPTIONS, ""))]
    # Without fair scheduling, one thread runs to its end before another starts, and a spinning one starves the rest.
    # Each `malloc` and `free` takes a stack, so deeper ones cost time.
    defaults = ["--fair-sched=yes", "--num-callers=16", "--error-limit=no", "--run-libc-freeres=no"]
    # valgrind would otherwise follow a jump within one block, and give the line of the jump for the access after it.
    defaults.append("--vex-guest-chase=no")
    if tool == "memcheck":
        # Optimised code uses uninitialised bits harmlessly, and the interpreter never frees much of its memory.
        defaults += [] if any(word.startswith("--track-origins") for word in users) else ["--undef-value-errors=no"]
        defaults += [] if {"--leak-check=full", "--leak-check=yes"} & {*users} else ["--show-leak-kinds=none"]
    # `%p` gives each fork a file of its own, but valgrind 3.19 does that only if the other log has no `%p`.
    escaped = folder.replace("%", "%%")
    xml, log = log_path(escaped, "%p"), os.path.join(escaped, OWN_MESSAGES)
    ours = [*(f"--suppressions={path}" for path in suppressions), "--xml=yes", f"--xml-file={xml}"]
    if running_under() and _USERS_OPTIONS in env and "--trace-children=yes" in users:
        # The valgrind that we are under will run the new interpreter, and cannot run another valgrind.
        return Start(
            [], {**added, "VALGRIND_OPTS": " ".join([*defaults, *env.get("VALGRIND_OPTS", "").split(), *ours])}
        )
    ours += [f"--log-file={log}", "--quiet", "--vgdb=no", "--trace-children=no", "--child-silent-after-fork=no"]
    ours += ["--error-exitcode=0", f"--tool={tool}"]
    return Start([shutil.which("valgrind") or "valgrind", *defaults, *users, *ours], added)


def _debug_allocators(env: Mapping[str, str]) -> dict[str, str]:
    added = {"PYTHONMALLOC": "debug"}
    if version := _glibc_version():
        # Filling each new block is slow for a suite that allocates much and uses little. MALLOC_PERTURB_=0 spares it.
        added |= {**_GLIBC_CHECKS, "MALLOC_PERTURB_": env.get("MALLOC_PERTURB_", _GLIBC_CHECKS["MALLOC_PERTURB_"])}
        preloaded = env.get("LD_PRELOAD", "")
        if version >= (2, 34) and _GLIBC_CHECKER not in preloaded:  # Its checks have moved to a library of their own.
            added["LD_PRELOAD"] = f"{preloaded} {_GLIBC_CHECKER}".lstrip()
    return added


def _glibc_version() -> tuple[int, ...]:
    with ignoring(AttributeError, ValueError, OSError, IndexError):
        return tuple(map(int, (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1].split(".")[:2]))
    return ()


def without_own_variables(variables: Mapping[str, str], checks: Collection[str]) -> dict[str, str]:
    """Leave out what the checks and valgrind have put into an environment, since a rerun sets it again."""
    own = {"PYTHONMALLOC", *(_GLIBC_CHECKS if "heap" in checks else ())} if {"heap", "memory"} & {*checks} else set()
    if variables.get("MALLOC_PERTURB_") != _GLIBC_CHECKS["MALLOC_PERTURB_"]:
        own.discard("MALLOC_PERTURB_")
    kept = {name: value for name, value in variables.items() if name not in own}
    libraries = kept.get("LD_PRELOAD", "").replace(":", " ").split()
    users = [name for name in libraries if "/vgpreload_" not in name and not (own and name == _GLIBC_CHECKER)]
    if users != libraries:
        del kept["LD_PRELOAD"]
        kept |= {"LD_PRELOAD": " ".join(users)} if users else {}
    return kept


def running_under() -> str | None:
    """Name the check whose valgrind tool runs this very process. valgrind takes its libraries out at `exec`."""
    preloaded = os.environ.get("LD_PRELOAD", "")
    return next((check for check, tool in TOOLS.items() if f"/vgpreload_{tool}-" in preloaded), None)


def keep_stack_of_faults() -> None:
    """Let valgrind see the whole stack of a fatal signal, which it cannot unwind from inside a handler.

    faulthandler raises the signal again. A handler that C's `signal` has installed blocks it until the handler returns.
    """
    install = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("signal", ctypes.CDLL(None)))
    handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    faults = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
    # A runtime such as the JVM takes some of these signals, but not all of them, and needs its own flags.
    if len({handler_of(number) for number in faults}) == 1:
        for number in faults:
            install(number, handler_of(number))


def keep_users_valgrind_options() -> None:
    """Give the valgrind that we will start the options of the one that the user has started."""
    words = []
    # valgrind shows its program's command line in /proc/self/cmdline, but leaves this file alone.
    with ignoring(OSError), open(f"/proc/self/task/{os.getpid()}/cmdline", "rb") as file:
        words = os.fsdecode(file.read()).split("\0")[1:]
    options = itertools.takewhile(lambda word: word.startswith("-") and word != "--", words)
    # The first is valgrind's own default, which that user expects.
    os.environ[_USERS_OPTIONS] = shlex.join(["--memcheck:undef-value-errors=yes", *options])


def why_impossible(checks: Collection[str]) -> str | None:
    """Say why these checks cannot run here, without starting anything."""
    if "threads" in checks and (others := sorted({"heap", "memory"}.intersection(checks))):
        return f"{others[0]} and threads cannot be combined, since each needs its own allocator; run them in turn"
    if "threads" in checks and IS_FREE_THREADED:
        return "threads cannot follow the locks of a free-threaded Python; build with -fsanitize=thread instead"
    if (tool := tool_for(checks)) and not shutil.which("valgrind"):
        return f"this needs valgrind (its tool {tool}), which is not on PATH; heap and gc need nothing installed"
    return None


def why_valgrind_fails(checks: Collection[str], suppressions: Sequence[str]) -> str | None:
    """Start the interpreter once, and return valgrind's complaint, as of a bad suppression file, if it has one."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            if not (wrapper := start_for(checks, folder, suppressions, os.environ).wrapper):
                return None
            command = [*(word for word in wrapper if not word.startswith("--log-file=")), sys.executable, "-V"]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        return f"valgrind cannot be started: {error}"
    words = done.stderr.decode(errors="replace").strip()[-1500:]
    return f"valgrind cannot run {sys.executable}:\n{words}" if done.returncode else None
