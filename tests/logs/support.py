import textwrap

from pytest_nativecrash.explain.logs import read_log


def crashes(text):
    return list(read_log([textwrap.dedent(text)]))


def crash(text):
    (only,) = crashes(text)
    return only


def names(record):
    return [frame.function for frame in record.frames]
