"""The rules that tell valgrind's findings from its noise. The XML here is model-written, in valgrind's form."""

from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings, strategies

from pytest_nativecrash.analysis.valgrind import freed_too_early_by, most_telling, read_death, read_findings

OURS = "resize", "/w/libgrid.so"
EVAL = "_PyEval_EvalFrameDefault", "/usr/bin/python3.11"
MEMCPY = "memcpy", "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so"
FREED = "Address 0x10 is 0 bytes inside a block of size 8 free'd"
AFTER = "Address 0x10 is 4 bytes inside a block of size 8 alloc'd"
UNMAPPED = "Address 0x10 is not stack'd, malloc'd or (recently) free'd"


def python(name):
    return name, "/usr/bin/python3.11"


def libc(name):
    return name, "/lib/libc.so.6"


def stack(frames):
    def frame(function, library, file=None):
        place = f"<file>{file}</file><line>1</line>" if file else ""
        return f"<frame><obj>{library}</obj><fn>{escape(function)}</fn>{place}</frame>"

    return f"<stack>{''.join(frame(*each) for each in frames)}</stack>"


def error(kind, what, frames, detail=AFTER, others=(EVAL,)):
    head = f"<unique>0x1</unique><kind>{kind}</kind><what>{what}</what>"
    return f"<error>{head}{stack(frames)}<auxwhat>{detail}</auxwhat>{stack(others)}</error>"


def read(size, *frames, **rest):
    return error("InvalidRead", f"Invalid read of size {size}", frames, **rest)


def race(frames, others):
    return error("Race", "Possible data race", frames, "This conflicts with a previous write", others)


NOISE = {
    "the loader's strings": read(8, ("strncmp", "/lib/ld-linux-x86-64.so.2"), libc("dlopen"), OURS),
    "a vector at a string's end": read(32, libc("__wmemcmp_avx2_movbe"), python("unicode_compare"), OURS),
    "a copy onto itself": error("Overlap", "Source and destination overlap in memcpy(0x10, 0x10, 8)", [MEMCPY, OURS]),
    "the interpreter's unset bits": error("UninitValue", "Use of uninitialised value", [python("_PyLong_New"), OURS]),
    "the interpreter's leak": error("Leak_DefinitelyLost", "8 bytes are lost", [libc("malloc"), EVAL, OURS]),
    "a race within the interpreter": race([python("PyMem_SetAllocator")], [python("PyMem_RawFree"), EVAL]),
    "the GIL": race([python("take_gil"), python("PyEval_RestoreThread"), OURS], [EVAL]),
    "a mutex's inside": race([libc("pthread_mutex_unlock"), OURS], [OURS]),
    "an atomic": race([("load", OURS[1], "/usr/include/c++/12/bits/atomic_base.h"), OURS], [OURS]),
    "OpenMP's barrier": race([OURS], [("fill._omp_fn.0", OURS[1]), (" ", "/lib/libgomp.so.1")]),
    "OpenBLAS's spin": race([("blas_thread_server", "/a/libscipy_openblas64_-1.so")], [OURS]),
}
MISTAKES = {
    "through memcpy": read(8, MEMCPY, OURS),
    "an extension's vector": read(32, OURS),
    "the C library through a wild pointer": read(32, libc("__strlen_avx2"), OURS, detail=UNMAPPED),
    "an object that Python freed and used": read(8, python("PyObject_Hash"), EVAL, detail=FREED),
    "an overlap": error("Overlap", "Source and destination overlap in memcpy(0x10, 0x100, 512)", [MEMCPY, OURS]),
    "a race": race([OURS], [MEMCPY, OURS]),
    "the C API without the GIL": race([python("PyList_Append"), OURS], [python("list_length"), EVAL]),
    "broken XML": "<error><what>a < b</what></error>",
}


@pytest.mark.parametrize("name", [*NOISE, *MISTAKES])
def test_noise_is_left_out_by_rule(name):
    assert len(read_findings({**NOISE, **MISTAKES}[name])) == (name in MISTAKES)


def test_the_consequences_of_one_mistake_are_one_finding():
    used = read(8, python("PyObject_Hash"), EVAL, detail=FREED, others=[python("_Py_Dealloc"), OURS])
    findings = most_telling(read_findings(used + read(4, python("dict_get"), EVAL) + read(1, OURS) + read(2, OURS)))
    assert [finding.what[-1] for finding in findings] == ["8", "1"]
    assert [freer and freer.function for freer in map(freed_too_early_by, findings)] == ["resize", None]


def test_the_access_that_faults_is_the_death_and_no_finding():
    xml = read(1, OURS) + read(4, ("load", OURS[1]), detail=UNMAPPED)
    xml += f"<fatal_signal><signame>SIGSEGV</signame>{stack([libc('raise')])}</fatal_signal>"
    death = read_death(xml, findings := read_findings(xml))
    assert (death.signal, death.fault_address, death.frames[0].function, len(findings)) == ("SIGSEGV", 16, "load", 1)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(strategies.lists(strategies.sampled_from(list(MISTAKES.values())), max_size=4), strategies.integers(0, 2000))
def test_a_file_that_is_cut_off_gives_its_whole_errors(errors, length):
    xml = "".join(errors)[:length]
    assert len(read_findings(xml)) == xml.count("</error>")
