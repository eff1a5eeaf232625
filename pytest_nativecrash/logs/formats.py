"""The table of known formats. Of the rows that match a line, the first wins.

`reader.Format` explains the columns. A format that is not listed here is still read by its shape, in `shapes`. A row
adds certainty, and what the shapes cannot know: which kind of death it is, and which further lines belong to it.
"""

from __future__ import annotations

from dataclasses import replace

from . import quirks, signals
from .messages import EXCEPTION_START, PATH, SOURCE_PLACE
from .pieces import Role
from .reader import Format
from .stacks import Start
from .traces import Holds, Layout

_HEX = r"[0-9a-fA-F]{1,16}"
_SIGNAL = rf"(?P<signal>{signals.NAME})"
_DESCRIBED = rf"(?P<signal>{signals.DESCRIPTION})(?:: \d+)?"
_BELOW_ERROR = Layout(Start.CALL)
_BELOW_SIGNAL = Layout(Start.HANDLER, frames="(?!0x)")
DEBUGGER = Layout(
    Start.FAULT,
    Holds.THREADS,
    patience=200,
    frames=r"(?:[*-] )?(?:frame )?#",
    ends=r"Continuing\.|Starting program|\[Inferior |Process \d+ (?:stopped|exited|resuming)",
)

# fmt: off

# Native errors that arrive as Python exceptions come first, since their text may quote any other format.
_LOAD_FAILED = (
    r"(?=dlopen\(|.*?(?:cannot open shared object file|undefined symbol: |version [`'][\w.]+' not found|wrong ELF class"
    r"|invalid ELF header|cannot allocate memory in static TLS|failed to map segment|file too short"
    r"|cannot enable executable stack|ELF load command|symbol \S{1,300},? version \S{1,50} not defined"
    r"|Error loading shared library|Error relocating |DLL load failed))"
)
_LOAD_CUES = "shared undefined required ELF TLS segment short executable symbol relocating dlopen DLL"


def _exception(name: str, cues: str, type_end: str, text_start: str = "", kind: str = "check-failed") -> Format:
    # A doctest has "..." where the text would be.
    text = rf"(?:MXNetError: )?(?! |\.\.\.)(?P<text>{text_start}.*)"
    pattern = rf"{EXCEPTION_START}(?P<type>[\w.]{{0,200}}{type_end}): ?{text}"
    layout = _BELOW_ERROR if kind == "check-failed" else None
    return Format(name, cues, pattern, kind, Role.RAISED, layout, ":", is_multiline=True, has_vague_kind=bool(layout))


_EXCEPTIONS = (
    # MXNet since 1.7 and TVM rewrite an error to look like a Python traceback, with the message at its end.
    Format("dmlc", "Traceback",
           rf"{EXCEPTION_START}(?P<type>[\w.]{{0,200}}Error): Traceback \(most recent call last\):$",
           "check-failed", Role.RAISED, needs="Error: ", amend=quirks.dmlc_traceback,
           layout=Layout(Start.CALL, patience=2, ends=r'File "[^"]*\.pyx?"', details=(
               r'File "(?P<file>[^"]{1,1000})", line (?P<number>\d{1,9})$', r"(?P<end>\w+Error: )(?P<words>.*)"))),
    _exception("dmlc", "MXNetError", "MXNetError"),
    _exception("dmlc", "TVMError DGLError XGBoostError", "(?:TVM|DGL|XGBoost)Error", r"\[\d\d:"),
    _exception("PyO3", "PanicException", "PanicException", kind="panic"),
    _exception("loader", _LOAD_CUES, "(?:Import|OS|Runtime|NotFound)Error", _LOAD_FAILED, "load-error"),
    _exception("PyTorch", "Check ASSERT", "(?<!Assertion)Error", r".*?(?::\d+: Check failed: |INTERNAL ASSERT FAILED)"),
    _exception("PyTorch", "enforce", "Error", r"\[enforce fail at "),
    _exception("PyTorch", "CUDA", "Error", r"CUDA error: (?:an illegal|device-side|misaligned|unspecified launch)"),
    # NumPy ends a page of advice with the loader's words.
    Format("loader", "Original", rf"Original error was: (?P<text>{_LOAD_FAILED}.+)", "load-error", Role.RAISED,
           amend=quirks.numpy_import),
)

_PADDLE = Layout(Start.CALL, patience=60, frames=r"\d", details=(
    r"(?P<paragraph>Error Message Summary:)|-{10,}$|what\(\):$|\[TimeInfo",
    r"FatalError: (?:`|A serious error \()(?P<signal>[^`)]{1,60})[`)] is detected by the operating system",
    rf"\[SignalInfo: (?P<end>.*?)(?:\(@0x(?P<address>{_HEX})\) received by PID (?P<receiver>\d{{1,9}})|$)",
))
_UNCAUGHT = r"terminate called after throwing an instance of ['‘]"
_CXX = (
    Format("Paddle", "throwing", rf"{_UNCAUGHT}(?P<type>(?:paddle|phi|common)::[\w:]{{0,100}}EnforceNotMet)(?P<text>)",
           "check-failed", layout=_PADDLE, amend=quirks.paddle),
    Format("libstdc++", "throwing", rf"{_UNCAUGHT}(?P<type>[^'’]{{1,1000}})['’](?: *what\(\): *(?P<text>.*))?",
           "uncaught-exception", amend=quirks.uncaught_exception),
    Format("Objective-C", "NSException", r"terminating (?:with|due to) uncaught exception of type NSException$",
           "uncaught-exception", Role.AFTERWORD),
    Format("libc++", "terminating",
           r"terminating (?:with|due to) (?:uncaught|unexpected) exception of type (?P<type>.+?)(?:: (?P<text>.*))?$",
           "uncaught-exception", amend=quirks.uncaught_exception),
    Format("Objective-C", "Terminating",
           r"Terminating app due to uncaught exception '(?P<type>[^']{1,200})', reason: '(?P<text>.*?)'?$",
           "uncaught-exception", layout=_BELOW_ERROR, is_multiline=True),
)

PYTHON_DUMP = Layout(Start.HANDLER, Holds.THREADS, frames="Binary file ", details=(
    r"Python runtime state|<no Python frame>|<invalid frame>|\.\.\.$|Extension modules: |Current thread's C stack trace"
    r"|<Cannot show all threads|<truncated rest|<cannot get C stack",
))
# After some dumps the process goes on, and pytest prints the test's result on the next line.
_SURVIVABLE_DUMP = replace(PYTHON_DUMP, details=(*PYTHON_DUMP.details, r"(?P<survived>(?P<end>PASSED))\b"))
_WORKER = r"(?i:worker|slave) '(?P<worker>gw\d{1,6})' crashed"
_PYTHON = (
    # Threads that fault together print into each other's line.
    Format("faulthandler", "Python", rf"(?:Fatal Python error: ){{1,20}}(?:\(\w+ parachute\) )?{_DESCRIBED}",
           role=Role.BANNER, layout=PYTHON_DUMP, follows_output=True),
    Format("faulthandler", "Python", r"Fatal Python error: (?P<text>.+)", "check-failed", layout=PYTHON_DUMP,
           has_vague_kind=True),
    Format("faulthandler", "Windows",
           rf"Windows fatal exception: (?:code )?(?P<status>{'|'.join(signals.WINDOWS_EXCEPTIONS)}|0x[0-9a-f]{{1,8}})",
           role=Role.BANNER, layout=_SURVIVABLE_DUMP, may_survive=True),
    # The watchdog has no current thread, and lists the main thread last.
    Format("faulthandler", "Timeout", r"(?P<text>Timeout \(\d+:\d\d:\d\d(?:\.\d+)?\)!)$", "timeout", Role.REPORT,
           replace(_SURVIVABLE_DUMP, crashed=-1), may_survive=True),
    Format("pytest-timeout", "Timeout", r"(?<!\+)\+{3,} (?P<text>Timeout) \+{3,}", "timeout", Role.REPORT,
           Layout(holds=Holds.THREADS, patience=200, frames="(?!)", crashed=-1, details=(r"(?P<end>\++ Timeout \+)",)),
           may_survive=True),
    Format("pytest-forked", "CRASHED", r"running the test CRASHED with signal (?P<signal>[1-9]\d?)\b", role=Role.EXIT,
           above=(r"^_+ (?P<test>\S.{0,500}?) _+$", 3)),
    # Under -v the test is named at once, which is all there is if the run then hangs.
    Format("xdist", "properly", r"\[(?P<worker>gw\d{1,6})\] node down: Not properly terminated", role=Role.LOST,
           amend=quirks.xdist_test),
    Format("xdist", "crashed", rf"FAILED (?P<test>\S.{{0,1000}}?) - {_WORKER}", role=Role.EXIT),
    Format("xdist", "crashed", rf"""{_WORKER} while running (?P<quote>['"])(?P<quoted>.{{1,1000}})(?P=quote)""",
           role=Role.EXIT, amend=quirks.xdist_test),
    Format("pytest", "starts", r"= test session starts =", role=Role.RUN_STARTED),
    Format("pytest", "passed failed", r"\b(?P<text>\d+ (?:passed|failed)(?:, \d+ [a-z ]{1,20}){0,9}) in \d+\.\d+ ?s",
           role=Role.RUN_ENDED, needs=" in "),
)

_SANITIZER = Layout(Start.FAULT, Holds.TITLED_STACKS, patience=20, frames="#", details=(
    r"(?P<end>SUMMARY: )(?:\w+Sanitizer: (?P<more>\d+ byte.* leaked in .*))?",
    r"(?:Previous )?(?P<more>(?i:(?:atomic )?(?:read|write)) of size \d+)",
    r"(?:==\d+==)?(?P<more>0x[0-9a-f]+ is located .*|The signal is caused.*)",
    r".{0,60}(?P<no_address>dereference of a high value address)",
))
_VALGRIND = Layout(Start.FAULT, Holds.TITLED_STACKS, frames="at |by ", ends="$",
                   details=(rf"(?P<more>Address 0x(?P<address>{_HEX}).{{0,180}})",))
_MEMORY_CHECKERS = (
    Format("sanitizer", "AddressSanitizer HWAddressSanitizer ThreadSanitizer MemorySanitizer LeakSanitizer "
           "UndefinedBehaviorSanitizer",
           r"(?:==\d+== ?)?(?:ERROR|FATAL|(?P<survived>WARNING(?=: Thread))|WARNING): (?P<text>\w{1,30}Sanitizer:? "
           rf"(?:(?P<signal>SEGV|BUS|FPE|ILL|ABRT)\b)?.*?(?: on (?:unknown )?address 0x(?P<address>{_HEX}).*?)?)"
           r"(?= at pc | \(pc | \(pid=|$)",
           "sanitizer", Role.REPORT, _SANITIZER, unless=r"WARNING: \w+:? (?:failed to allocate|(?:is )?ignoring)",
           amend=quirks.memory_report),
    # After any other of its reports, UBSan goes on unless it was told to halt.
    Format("sanitizer", "runtime",
           rf"(?P<place>{PATH}:\d+(?::\d+)?|<unknown>|\(\S{{1,500}}\+0x{_HEX}\)): (?P<text>runtime error: "
           r"(?:execution reached (?:an unreachable|the end of a value-returning)|(?P<survived>)).+)",
           "sanitizer", Role.REPORT, replace(_SANITIZER, patience=6), ": runtime error: ", amend=quirks.memory_report),
    Format("Valgrind", "Invalid Mismatched uninitialised unaddressable Jump overlap",
           r"(?:(?<=\d== )|(?<=\d==))(?P<text>(?:Invalid (?:read|write|free\(\))|Mismatched free"
           r"|Conditional jump or move|Use of uninitialised|Syscall param|Jump to the invalid"
           r"|Source and destination overlap).*)",
           "sanitizer", Role.REPORT, _VALGRIND, amend=quirks.memory_report),
    Format("Valgrind", "terminating", rf"Process terminating with default action of signal \d+ \({_SIGNAL}",
           role=Role.BANNER, layout=replace(_VALGRIND, holds=Holds.ONE_STACK, details=(
               rf".{{0,80}} address 0x(?P<address>{_HEX})",))),
)

_RUST_THREAD = r"thread '(?P<name>[^']{0,300})'(?: \(\d+\))?"
_RUST = Layout(Start.FAULT, patience=3, frames=r"\d+:", details=(r"(?P<hint>note: run with `RUST_BACKTRACE)",))
_JVM = Layout(Start.FAULT, Holds.THREADS, patience=200, frames="[CVjJAv] ", details=(
    r"(?P<stack>Problematic frame:|Native frames:)|(?P<aside>Java frames:)|(?P<end>-{3,} +P R O C E S S)",
    r"Java VM: .*?(?:(?P<windows>windows-)|(?P<macos>bsd-))",
    r"(?P<text>(?:guarantee|assert)\(.*|(?:fatal error:|Error:|Native memory allocation|Unexpected|stop:) .+)",
    r"Out of Memory Error \((?P<place>[^()]{1,500})\), pid=(?P<pid>\d{1,9})",
    r'Current thread \(0x\w+\): +\w+ "(?P<name>.{0,100}?)"',
    rf"siginfo:(?P<no_address>.*SI_KERNEL)?.*(?:si_addr[:=] ?|(?:reading|writing|at) address )0x(?P<address>{_HEX})",
))
_JVM_ERROR = replace(_JVM, start=Start.CALL)
_GO = Layout(Start.CALL, patience=30, frames="(?!)", details=(
    rf"\[signal {_SIGNAL}.*? addr=0x(?P<address>{_HEX})",
    r"(?P<aside>runtime stack:)|(?P<stack>goroutine \d+ )",
))
_DOT_NET = Layout(Start.FAULT, frames="(?!)", details=(r"at (?P<call>[\w.+`<>|]{1,500})[\[(]",))
_FORTRAN = Layout(frames="#")
_LANGUAGES = (
    Format("Rust", "panicked", rf"{_RUST_THREAD} panicked at '(?P<text>.*)', (?P<place>\S{{1,500}}:\d+)$", "panic",
           layout=_RUST, may_survive=True, amend=quirks.rust),
    Format("Rust", "panicked", rf"{_RUST_THREAD} panicked at (?:'(?P<text>.*)|(?P<place>.+?):?$)", "panic",
           layout=_RUST, is_multiline=True, may_survive=True, amend=quirks.rust),
    Format("Rust", "overflowed", rf"{_RUST_THREAD} has overflowed its stack", "stack-overflow"),
    Format("Rust", "runtime", r"fatal runtime error: .+", "abort", Role.AFTERWORD, has_vague_kind=True),
    Format("Rust", "allocation", r"memory allocation of \d+ bytes failed", "out-of-memory", layout=_RUST,
           amend=quirks.rust),
    Format("Go", "unexpected", r"fatal error: unexpected signal during runtime execution", role=Role.BANNER, layout=_GO,
           needs_frames=True),
    Format("Go", "panic fatal", r"(?<![^\s:|>\]])(?:panic|fatal error): (?P<text>.+)", "panic", layout=_GO, needs=": ",
           has_vague_kind=True, needs_frames=True),
    Format("JVM", "tid",
           rf"(?:{_SIGNAL} \(0x\w+\)|(?:EXCEPTION_\w{{1,40}}|Internal Error) \((?P<status>0x[0-9a-f]{{1,8}})\))"
           r"(?: at pc=\w+)?, pid=(?P<pid>\d{1,9}), ", role=Role.BANNER, layout=_JVM, may_abort=True, amend=quirks.jvm),
    Format("JVM", "tid", r"Internal Error \((?P<place>[^()]{1,500}:\d+)\), pid=(?P<pid>\d{1,9}), ", "check-failed",
           Role.BANNER, _JVM_ERROR, may_abort=True, amend=quirks.jvm),
    Format("JVM", "tid insufficient",
           r"There is insufficient memory for the Java Runtime Environment to continue"
           r"|Out of Memory Error \((?P<place>[^()]{1,500}:\d+)\), pid=(?P<pid>\d{1,9}), ",
           "out-of-memory", Role.BANNER, _JVM_ERROR, may_abort=True, amend=quirks.jvm),
    Format("Julia", "signal", rf"signal (?:\(\d+(?:\.-?\d+)?\)|\d+ \(-?\d+\)): {_DESCRIBED}$", role=Role.BANNER,
           layout=Layout(Start.FAULT, details=("(?P<end>Allocations: )",)), follows_output=True),
    Format(".NET", "AccessViolationException",
           r"(?:Fatal error\.|Unhandled [Ee]xception[.:]) (?P<text>System\.(?P<signal>AccessViolation)Exception: .*)",
           role=Role.BANNER, layout=_DOT_NET, may_abort=True),
    Format("V8", "Fatal", r"(?<=# )Fatal error in (?P<place>.{0,300}, line \d+)$(?P<text>)", "check-failed",
           layout=_BELOW_ERROR, is_multiline=True, has_vague_kind=True),
    Format("gfortran", signals.NAME_CUES, rf"Program received signal {_SIGNAL}: ", role=Role.BANNER, layout=_FORTRAN),
    Format("gfortran", "Fortran", r"Fortran runtime error: .+", "exit", layout=_FORTRAN, amend=quirks.fortran,
           above=(r"At line (?P<number>\d+) of file (?P<file>\S+)", 1)),
    # A bare STOP prints nothing, so that word alone is somebody else's.
    Format("gfortran", "STOP", r"ERROR STOP(?: \S.{0,200})?$|\bSTOP \S.{0,200}$", "exit", layout=_FORTRAN,
           unless=r"STOP :?=", amend=quirks.fortran),
)

# The tag has the host, the pid, the thread's number, and in newer releases its id.
_UCX_TAG = r"\[[\w.-]{1,64}: *(?P<pid>\d{1,9}) *: *\w{1,4}(?:: *(?P<tid>\d{1,9}))? *\] +"
# An address of 0 may stand for a wild pointer. glog prints the program counter above its banner, and Abseil below.
_GLOG_SIGNAL = Format(
    "glog", f"{signals.NAME_CUES} SIGTERM SIGINT",
    rf"\*\*\* {_SIGNAL} (?:\(@(?:0x(?P<address>[1-9a-f][0-9a-f]{{0,15}})|0x0|0|\(nil\))\) )?"
    r".{0,20}?received (?:by|at) .*",
    role=Role.BANNER, layout=Layout(frames=".{0,80}@ "), above=(r"(?P<counter>PC: @.*)", 1),
)
_LIBRARIES = (
    Format("Paddle", "Traceback Stacks",
           r"C\+\+ (?:Traceback \(most recent call last\)|Call Stacks \(More useful to developers\)):", layout=_PADDLE,
           role=Role.STACK, needs="C++", is_first_frame=True, amend=quirks.paddle),
    Format("Paddle", "FatalError", r"FatalError: .{1,80} is detected by the operating system", layout=_PADDLE,
           role=Role.STACK, is_first_frame=True, amend=quirks.paddle),
    Format("glog", "F", r"(?<![\w-])F(?:\d{4,8} [\d:.]{8,30}(?: +\d+)?)? +(?P<place>[^\s\[]{1,300}:\d+)\] (?P<text>.*)",
           "check-failed", needs="] "),
    Format("glog", "failure", r"\*\*\* Check failure stack trace: \*\*\*(?P<text>)", "check-failed", Role.AFTERWORD,
           _BELOW_ERROR),
    # Ray prints the whole trace a second time, through its logger.
    replace(_GLOG_SIGNAL, pattern=rf"(?<=logging\.cc:\d\d\d: ){_GLOG_SIGNAL.pattern}", role=Role.DUMP),
    _GLOG_SIGNAL,
    Format("dmlc", "failed logging",
           r"\[\d\d:\d\d:\d\d\] (?:\S{1,300}:\d+: Check failed|\S{0,300}logging\.h:\d+: \[\d\d:).*",
           "check-failed", layout=_BELOW_ERROR, needs="] ", is_multiline=True, may_survive=True),
    Format("dmlc", signals.DESCRIPTION_CUES,
           rf"(?:(?=Segmentation fault: 11$)|Fatal Error: (?=[^:]+$)){_DESCRIBED}$", role=Role.BANNER,
           layout=_BELOW_SIGNAL, unless=r": line \d+: +\d+ ", may_abort=True),
    Format("UCX", "Caught", rf"{_UCX_TAG}Caught signal \d+ \({_DESCRIBED}", role=Role.BANNER),
    Format("UCX", "Fatal Assertion", rf"{_UCX_TAG}(?P<place>\S{{1,200}}:\d+) +(?P<text>(?:Fatal:|Assertion) .+)",
           "check-failed"),
    # Its lines have no tag, and the banners of other ranks may stand between it and its own.
    Format("UCX", "backtrace", r"==== backtrace (?:\(tid: *(?P<tid>\d{1,9})\) )?====", role=Role.STACK,
           layout=Layout(patience=1), amend=quirks.ucx),
    # Code 128 is a fault for which the kernel has no address.
    Format("Open MPI", "received", r"\*\*\* Process received signal \*\*\*", role=Role.BANNER, amend=quirks.open_mpi,
           layout=replace(_BELOW_SIGNAL, details=(
               r"Signal: (?P<signal>[A-Za-z /-]*[a-z])", r"Signal code: (?P<no_address>.*\(128\))?",
               rf"Failing at address: (?P<address>0x{_HEX}|\(nil\))"))),
    Format("TensorFlow", "Received", r"\*\*\* Received signal (?P<signal>\d{1,2}) \*\*\*", role=Role.BANNER,
           layout=_BELOW_SIGNAL),
    Format("ROOT", "Break", rf"\*\*\* Break \*\*\* {_DESCRIBED}", role=Role.BANNER, may_abort=True),
    # The memory map is long enough to part the message from the shell's "Aborted".
    Format("glibc", "Backtrace", r"======= Backtrace: =========", role=Role.STACK, layout=Layout(Start.CALL, details=(
        r"[0-9a-f]{8,16}-[0-9a-f]{8,16} [rwxps-]{4} \w+ \w+:\w+ \d+ *(?P<loaded>.*\.so.*)?",))),
)

APPLE = Layout(Start.FAULT, Holds.THREADS, patience=60, frames=r"\d", ends="Full Report$", details=(
    rf"Exception (?:Codes|Subtype):\s+(?:KERN|SEGV|BUS)_\w+ at 0x(?P<address>{_HEX})",
    r"(?P<paragraph>Application Specific Information:|Dyld Error Message:|Termination Reason:.*DYLD)",
    r"Termination |Terminating Process|VM Region|Application Specific Backtrace|abort\(\) called"
    r"|dyld\d? ?(?:mode|config|: in dlopen|: launch)|\(terminated at launch"
    # The list of images is long enough to part this report from its JSON form below it.
    r"|0x[0-9a-f]+ +- +0x[0-9a-f]+ |Binary Images:",
))
COREDUMP = Layout(Start.FAULT, Holds.THREADS, patience=12, frames="#", ends="PID: ",
                  details=(r"(?:Found module|Module|Metadata for module) |ELF object binary",))
_TASK = r"(?<![^\s\]>|:])[^\s\[:|>]{1,16}\[(?P<pid>\d{1,9})\]:? "
# Newer kernels put the offset in the file first. Older ones give only the mapping, which starts somewhere in it.
_MAPPING = rf"(?:.{{0,200}}? in (?P<library>.{{1,300}}?)\[(?:(?P<offset>{_HEX}),)?{_HEX}\+{_HEX}\])?"
_LLDB_STOP = r"(?:[*-] )?thread #(?P<thread>\d{1,9})\b.{0,1000}? stop reason = "
_DEBUGGERS_AND_SYSTEMS = (
    Format("lldb", "reason", rf"{_LLDB_STOP}(?:signal )?(?P<signal>EXC_\w+|hit program assert|SIG(?!STOP|INT)\w+)",
           role=Role.BANNER, layout=DEBUGGER),
    # The stack at a breakpoint or a Ctrl-C is read only so that it does not count as a crash.
    Format("lldb", "reason", rf"{_LLDB_STOP}(?P<signal>)", layout=Layout(patience=1)),
    Format("gdb", "received", r'(?P<stopped>Program|Thread (?:\d+\.)?(?P<thread>\d{1,9})(?: "(?P<name>.{0,64})")?) '
           r"received signal (?P<signal>\w+), ", role=Role.BANNER, layout=DEBUGGER, follows_output=True),
    Format("gdb", "terminated", r"Program terminated with signal \w+, (?P<signal>[^.]{1,40})(?P<core>)", role=Role.DUMP,
           layout=DEBUGGER, amend=quirks.gdb_ending),
    Format("macOS", f"EXC {signals.NAME_CUES}",
           r"(?P<macos>Exception Type:)\s+(?:EXC_\w+ \((?=SIG))?(?P<signal>(?:SIG|EXC_)[A-Z_]+)", role=Role.DUMP,
           layout=APPLE, has_vague_kind=True),
    Format("kernel", "segfault",
           rf"{_TASK}(?P<signal>segfault) at (?P<address>{_HEX}) r?ip:? ?{_HEX} r?sp:? ?(?P<sp>{_HEX}) error{_MAPPING}",
           role=Role.DUMP, needs="]"),
    Format("kernel", "protection trap", rf"{_TASK}(?:trap )?(?P<signal>general protection|invalid opcode"
           rf"|divide error|int3|stack segment|alignment check)(?: fault)? r?ip:{_MAPPING}", role=Role.DUMP, needs="]"),
    Format("kernel", "unhandled", rf"{_TASK}unhandled .{{0,80}}?level \d (?P<signal>(?:translation|permission) fault)"
           rf"(?: \(11\) at 0x(?P<address>{_HEX}))?{_MAPPING}", role=Role.DUMP, needs="]"),
    # The thread that took the signal comes first in a core file.
    Format("systemd", "dumped", r"Process (?P<pid>\d{1,9}) \(.{1,64}\) of user \d+ dumped core\.", role=Role.DUMP,
           layout=replace(COREDUMP, crashed=0), above=(r"^(?:Signal: \d+ \((?P<signal>[A-Z]{3,4})\)|PID: )", 30),
           amend=quirks.coredump),
    Format("Visual Studio", "Unhandled", r"Unhandled exception at 0x\w+ (?:\((?P<library>\S{1,200})\) )?in \S+: "
           rf"(?P<status>0x[0-9A-F]{{8}}): (?:.* location 0x(?P<address>{_HEX})\.)?", role=Role.DUMP),
)

_ALLOCATOR = r"(?:free|(?:m|c|re)alloc|(?:munmap|mremap)_chunk|malloc_consolidate|_?int_\w{1,20}|tcache_\w{1,20})"
_ONE_LINERS = (
    Format("glibc", "malloc", r"malloc\.c:\d+:? (?:\(\w+\)|\w+): [Aa]ssertion .*", "heap-corruption"),
    Format("glibc", "glibc", r"Fatal glibc error: malloc.*", "heap-corruption"),
    Format("glibc", "glibc", r"Fatal glibc error: .*", "check-failed"),
    Format("glibc", "Assertion", rf"{PATH}:\d+: (?:.{{0,1000}}?: )?Assertion [`'‘].*", "check-failed"),
    # This is assert() on macOS, Windows and musl, and libzmq's own.
    Format("assert", "Assertion", r"Assertion failed: .{1,2000}(?:, line \d+\.?|: ?\d+\))$", "check-failed",
           layout=replace(_BELOW_ERROR, patience=1)),
    Format("libc++", "assertion", rf"{PATH}:\d+: (?:libc\+\+ Hardening )?assertion .{{1,1000}} failed.*",
           "check-failed"),
    Format("GLib", "assertion", r"ERROR:\S{1,500}:\d+:\w{1,200}: assertion failed.*", "check-failed"),
    Format("Arrow", "Check", rf"{PATH}\.(?:cc|cpp|cu|h):\d+: +Check failed: .*", "check-failed"),
    Format("ggml", "ASSERT", rf"(?<![^\s:|>]){SOURCE_PLACE}: \w{{1,30}}_ASSERT\(.+\) failed"
           rf"|GGML_ASSERT: {SOURCE_PLACE}: .+", "check-failed"),
    Format("protobuf", "libprotobuf", r"\[libprotobuf FATAL \S{1,500}\] (?P<text>.+)", "check-failed"),
    Format("C++", "virtual", r"(?:pure|deleted) virtual method called|(?:Pure|Deleted) virtual function called!?",
           "pure-virtual"),
    Format("libstdc++", "terminate", r"terminate called (?:without an active exception|recursively)", "abort",
           Role.AFTERWORD),
    Format("libc++", "terminating", r"libc\+\+abi(?:\.dylib)?: terminating$", "abort", Role.AFTERWORD),
    Format("glibc", "rethrown", r"FATAL: exception not rethrown", "abort"),
    Format("glibc", "Error", r"Error in [`'][^']{0,500}': (?P<text>.{1,200}?)(?:: 0x\w+)? \*\*\*", "heap-corruption",
           needs="***"),
    Format("glibc", "glibc", r"glibc detected \*\*\* (?:\S{1,500}: )??(?P<text>\w+[( ].{1,200}?): 0x",
           "heap-corruption"),
    Format("glibc", "corruption", r"double free or corruption \([\w! ]{1,20}\)", "heap-corruption"),
    Format("glibc", "corrupted", r"corrupted (?:double-linked list|size vs\. prev_size).{0,40}$", "heap-corruption"),
    Format("glibc", "invalid corrupted corruption unaligned double mismatching smallbin largebin chunks",
           rf"\b{_ALLOCATOR}\(\): (?:invalid|corrupt|memory corr|unaligned|double free|mismatching"
           r"|too many chunks|smallbin|largebin|unsorted).{0,80}$", "heap-corruption", needs="(): "),
    Format("macOS", "malloc", r"malloc: (?:\*\*\* )?(?P<text>(?:error for object|Incorrect checksum|Heap corruption"
           r"|[Dd]ouble free|Corruption (?:of|at)|Non-aligned pointer).*)", "heap-corruption"),
    Format("tcmalloc", "Attempt", r"Attempt to (?:free|realloc) invalid pointer:? 0x\w+", "heap-corruption"),
    Format("Scudo", "Scudo", r"Scudo ERROR: (?:corrupted|invalid chunk|misaligned|race on|.{0,30}mismatch).*",
           "heap-corruption"),
    Format("mimalloc", "mimalloc", r"mimalloc: error: .{0,40}(?:double free|corrupted|buffer overflow).*",
           "heap-corruption", may_survive=True),
    Format("glibc", "detected", r"\*\*\* (?:stack smashing|buffer overflow) detected \*\*\*(?:: .{0,300})?", "abort"),
    Format("glibc", "longjmp", r"\*\*\* longjmp causes uninitialized stack frame \*\*\*", "abort"),
    Format("Numba", "workqueue", r"Numba workqueue threading layer is terminating: .+", "abort"),
    # OpenBLAS goes on with a null pointer, so the signal that follows gives the kind.
    Format("OpenBLAS", "Terminated", r"(?:Open)?BLAS : Program is Terminated\. .+", "unknown"),
    Format("LLVM", "LLVM", r"LLVM ERROR: .+", "abort"),
    Format("ROCm", "GPU", r"Memory access fault by GPU node-\d+ .+", "abort", needs="access fault"),
    Format("Objective-C", "Crashing", r"\+\[\w+ initialize\] may have been in progress in another thread when fork.*",
           "abort"),
    Format("Qt", "Qt", r"This application failed to start because .{0,40}Qt platform plugin[^.]{0,100}", "abort"),
    Format("kernel", "Killed", r"[Oo]ut of memory: Killed process \d+ \([^)]{0,100}\)", "out-of-memory"),
    Format("Slurm", "oom", r"Detected \d+ oom[-_]kill event.{0,10} in (?:StepId=|step )\S*\w", "out-of-memory"),
    Format("loader", "loading", r"error while loading shared libraries: (?P<text>.+)", "load-error"),
    Format("loader", "lookup relocation", r"(?:symbol lookup|relocation) error: (?P<text>\S{1,500}: .+)", "load-error"),
    Format("loader", "required", rf"{PATH}: version [`'][\w.]{{1,50}}' not found \(required by .*", "load-error",
           needs="(required by"),
    Format("loader", "dyld", r"dyld(?:\[\d+\])?: (?P<text>(?:Library not loaded|Symbol not found): .+)", "load-error"),
    Format("loader", "ld", r"Inconsistency detected by ld\.so: .+", "load-error", needs="ld.so"),
    Format("MKL", "MKL", r"(?i:Intel (?:one)?MKL) FATAL ERROR: Cannot load .+", "load-error"),
    Format("OpenMP", "libgomp", r"libgomp: (?:Thread creation failed|Out of memory).*", "exit"),
    Format("OpenMP", "OMP", r"OMP: Error #15: Initializing (?P<one>\S{1,300}), but found (?P<other>\S{1,300}) already "
           r"initialized\.?", "abort", amend=quirks.clash),
    Format("Objective-C", "implemented", r"Class \S{1,200} is implemented in both (?P<one>/.{1,1000}?)"
           r"(?: \(0x\w+\))? and (?P<other>/\S{0,1000}[^\s.])", role=Role.CONTEXT, needs=" both /",
           amend=quirks.clash),
)


def _exit(name: str, cues: str, pattern: str, follows_output: bool = False, needs: str = "") -> Format:
    return Format(name, cues, pattern, role=Role.EXIT, needs=needs, follows_output=follows_output)


# The C library's descriptions are translated.
_TRANSLATED = " ".join(description.split()[-1] for description in signals.TRANSLATIONS)
_CORE_DUMPED = r"\((?:core |Speicherabzug|`core'|imagem do|стек |образ |核心|コア|코어|creato dump).{0,40}\)$"
_WINDOWS_STATUS = r"(?P<status>-?\d{9,10}|0x[0-9a-fA-F]{8})\b"
_EXITS = (
    _exit("bash", signals.DESCRIPTION_CUES, rf"(?:: line \d+:|\[\d+\] ?[+-]?) +(?:\d+ +)?{_DESCRIBED}(?: |$)", True),
    _exit("zsh", "zsh", rf"zsh: {_DESCRIBED}(?: |$)", True),
    _exit("fish", "terminated", rf"terminated by signal {_SIGNAL}", True),
    _exit("make", "make gmake", rf"make(?:\[\d+\])?: \*\*\* \[.{{1,300}}\] {_DESCRIBED}", True),
    _exit("PyCharm", "finished", rf"Process finished with exit code \d+ \(interrupted by signal \d+: ?{_SIGNAL}", True),
    _exit("PyCharm", "finished", rf"Process finished with exit code {_WINDOWS_STATUS}", True),
    _exit("subprocess", "Signals", rf"died with <Signals\.{_SIGNAL}"),
    _exit("PyTorch", "killed", rf"is killed by signal: {_DESCRIBED}"),
    _exit("PyTorch", "terminated", rf"process \d+ terminated with signal {_SIGNAL}"),
    _exit("torchrun", "PID", rf"Signal \d+ \({_SIGNAL}\) received by PID"),
    _exit("loky", "workers", rf"exit codes of the workers are \{{{_SIGNAL}"),
    _exit("mpirun", "exited", rf"exited on signal \d+ \({_DESCRIBED}\)"),
    _exit("srun", "srun", rf"srun: error: \S{{1,200}} tasks? [\d,-]+: {_DESCRIBED}"),
    _exit("tox", "exit", r"(?<=: )exit -(?P<signal>\d{1,2}) \([\d.]+ seconds\)", needs="exit -"),
    _exit("cargo", signals.NAME_CUES, rf"\(signal: \d+, {_SIGNAL}"),
    _exit("time", "terminated", r"Command terminated by signal (?P<signal>\d+)$"),
    _exit("systemd", "dumped killed", r"code=(?:dumped|killed), (?:status=\d+/|signal=)(?P<signal>[A-Z]{3,4})\b"),
    _exit("systemd", "abnormally", r"terminated abnormally with signal \d+/(?P<signal>[A-Z]{3,4})\b"),
    _exit("systemd", signals.NAME_CUES,
          rf"\d +\d+ +\d+ +{_SIGNAL} +(?:present|missing|none|truncated|inaccessible|journal) "),
    # bash and dash print nothing but the description, right after whatever was on the line.
    Format("bash", signals.DESCRIPTION_CUES,
           rf"(?<![A-Za-z])(?=[A-Z][a-z])(?!Abort$){_DESCRIBED}(?P<core> *\(core dumped\).*)?$",
           role=Role.EXIT, follows_output=True, amend=quirks.bare_description),
    _exit("bash", _TRANSLATED, rf"(?P<signal>{'|'.join(signals.TRANSLATIONS)}) ?{_CORE_DUMPED}", True),
    # CI runners and Docker pass on the shell's 128 + signal.
    _exit("CI", "code", r"(?:(?:completed|finished|exited) with|failed:|returned) (?:exit )?code (?P<signal>13\d)\b",
          needs="code 13"),
    _exit("Windows", "exit Exit exited code exitcode ExitCode returncode returned errorlevel ERRORLEVEL",
          rf"(?:exit|Exit|return|errorlevel|ERRORLEVEL|FAIL code|error code)[A-Za-z _:=(]{{0,24}}?{_WINDOWS_STATUS}"),
)

# fmt: on

FORMATS = (
    *_EXCEPTIONS,
    *_CXX,
    *_PYTHON,
    *_MEMORY_CHECKERS,
    *_LANGUAGES,
    *_LIBRARIES,
    *_DEBUGGERS_AND_SYSTEMS,
    *_ONE_LINERS,
    *_EXITS,
)
