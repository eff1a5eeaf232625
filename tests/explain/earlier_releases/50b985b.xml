<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="1" failures="3" skipped="0" tests="5" time="4.055" timestamp="2026-12-30T06:06:55.364067+00:00" hostname="vm"><testcase classname="test_it" name="test_read" time="1.759"><failure message="SIGSEGV in paint::blue_of (libfaults.so)">SIGSEGV in paint::blue_of (libfaults.so)
Invalid memory access at 0x10 (close to null).

The test was at
  test_it.py:5   def test_read(): lib.null_pointer()

Crashed thread, innermost first
&gt; paint::blue_of   faults.cpp:31   libfaults.so+0x47e5
      KEPT long blue_of(const volatile Pixel* pixel) { return pixel-&gt;blue; }
  null_pointer     faults.cpp:125   libfaults.so+0x47f8
  … 7 interpreter frames
  test_read        test_it.py:5
  … 40 frames of pytest

To run it again:
  pytest --native-crash -p pytest_nativecrash.plugin test_it.py::test_read

Signature: segfault | paint::blue_of | null_pointer</failure></testcase><testcase classname="test_it" name="test_fine" time="0.005" /><testcase classname="test_it" name="test_setup" time="0.524"><error message="failed on setup with &quot;SIGABRT in paint::set_alpha (libfaults.so): faults.cpp:36: void paint::set_alpha(int): Assertion `alpha &lt;= 255' failed.&quot;">SIGABRT in paint::set_alpha (libfaults.so): faults.cpp:36: void paint::set_alpha(int): Assertion `alpha &lt;= 255' failed.
A check failed, during setup.
  faults.cpp:36: void paint::set_alpha(int): Assertion `alpha &lt;= 255' failed.

Python was at
  test_it.py:4   def image(): lib.fails_assert()

Crashed thread, innermost first
  … 4 runtime frames
  __assert_fail      libc.so.6+0x34ec2
&gt; paint::set_alpha   faults.cpp:36   libfaults.so+0x48d1
      KEPT void set_alpha(int alpha) { assert(alpha &lt;= 255); }
  fails_assert       faults.cpp:131   libfaults.so+0x4c52
  … 7 interpreter frames
  image              test_it.py:4
  … 50 frames of pytest

To run it again:
  pytest --native-crash -p pytest_nativecrash.plugin test_it.py::test_setup

Signature: check-failed | paint::set_alpha | fails_assert

Last output
| [stderr]
| python: faults.cpp:36: void paint::set_alpha(int): Assertion `alpha &lt;= 255' failed.</error></testcase><testcase classname="test_it" name="test_python" time="0.504"><failure message="SIGABRT in os_abort_impl (libpython3.11.so.1.0)">SIGABRT in os_abort_impl (libpython3.11.so.1.0)
The process aborted.

The test was at
  test_it.py:8   def test_python(): os.abort()

Crashed thread, innermost first
  … 2 runtime frames
  abort           abort.c:79   libc.so.6+0x26472
&gt; os_abort_impl   ./Modules/posixmodule.c:12676   libpython3.11.so.1.0+0xfa82d
  … 4 interpreter frames
  test_python     test_it.py:8
  … 44 frames of pytest

To run it again:
  pytest --native-crash -p pytest_nativecrash.plugin test_it.py::test_python

Signature: abort | os_abort_impl | os_abort | cfunction_vectorcall_NOARGS | test_it.py:test_python</failure></testcase><testcase classname="test_it" name="test_exit" time="0.017"><failure message="Exit with status 3">Exit with status 3
The process exited.

There are no native frames because the process died without running our handler.

gdb, attached from the start, sees the deaths that no handler does:
  pytest --native-crash-gdb=attach -p pytest_nativecrash.plugin test_it.py::test_exit

Signature: exit | status 3</failure></testcase></testsuite></testsuites>