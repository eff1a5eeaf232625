"""An interactive gdb on a held process."""

from __future__ import annotations

from ..system.stdlib import open, os, signal, subprocess


def open_prompt(
    program: str, pid: int, thread_number: str | None, frame_level: int, headline: str, debuginfod: bool
) -> None:
    environment = {name: value for name, value in os.environ.items() if debuginfod or name != "DEBUGINFOD_URLS"}
    commands = [f"thread {thread_number}", f"frame {frame_level}"] if thread_number else []
    # After the user's init files, so that quitting asks no question whatever they say.
    words = [word for command in ("set confirm off", *commands) for word in ("-ex", command)]
    quiet = [
        "-iex",
        f"set debuginfod enabled {'on' if environment.get('DEBUGINFOD_URLS') else 'off'}",
        "-iex",
        "set print thread-events off",
        "-iex",
        "set pagination off",
    ]
    # Ctrl-C at the prompt is meant for gdb alone.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        # Not the standard streams, which pytest may have captured.
        with open("/dev/tty", "r+b", buffering=0) as terminal:
            terminal.write(f"\n{headline}\nEntering gdb; `quit` goes on with the tests.\n".encode(errors="replace"))
            command = [program, "-q", *quiet, "-p", str(pid), *words]
            subprocess.run(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment, check=False)
    finally:
        signal.signal(signal.SIGINT, handler)
