"""What counts as a secret, and what is left of a record without its secrets."""

import json
import shlex
import subprocess

import pytest
from hypothesis import given, settings, strategies

from pytest_nativecrash import Advice, Crash, Experiment, Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.masking import masked, masked_text, secrets_in_environment
from pytest_nativecrash.evidence import Evidence

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def with_arguments(*texts, **fields):
    return Crash("abort", threads=(Thread(crashed=True, frames=(Frame(arguments=texts),)),), **fields)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("password='a b'", "password='***'"),
        (r"""dbPassword='it\'s "x"'""", "dbPassword='***'"),
        ("token=b'abcd… (300 bytes)", "token=b'***… (300 bytes)"),
        ("secret=83920174", "secret=***"),
        ("auth=('me', 'pw')", "auth=***"),
        ("kw={'db': {'api_key': 'k', 'port': 5}}", "kw={'db': {'api_key': '***', 'port': 5}}"),
        ("kw={'credentials': {'a': ['}', 2]}, 'n': 1}", "kw={'credentials': ***, 'n': 1}"),
        ("headers=[('X-Api-Key', 'k'), ('Host', 'h')]", "headers=[('X-Api-Key', '***'), ('Host', 'h')]"),
        ("argv=['tool', '--token', 'k', '-v']", "argv=['tool', '--token', '***', '-v']"),
        ("line='tool --token k --pass=p -v'", "line='tool --token *** --pass=*** -v'"),
        ("dsn='host=h password=p port=1'", "dsn='host=h password=*** port=1'"),
        ("url='pg://me:p@ss@db:5/x?token=t&n=1'", "url='pg://me:***@db:5/x?token=***&n=1'"),
        ("url='redis://:abcd… (90 characters)", "url='redis://:***… (90 characters)"),
        ("head='Bearer a1b2c3d4e5'", "head='Bearer ***'"),
        ("key='sk-a1b2c3d4e5f6g7h8i9j0'", "key='***'"),
        ('password=0x5581 "p w"', 'password=0x5581 "***"'),
        ('login={user = 0x1 "me", passwd = 0x2 "p", n = 1}', 'login={user = 0x1 "me", passwd = 0x2 "***", n = 1}'),
        (r'body=0x1 "{\"token\": \"t\", \"n\": 1}"', r'body=0x1 "{\"token\": \"***\", \"n\": 1}"'),
    ],
)
def test_a_secret_among_the_values(value, shown):
    once = masked(with_arguments(value))
    assert once.frames[0].arguments == (shown,)
    assert masked(once) == once


@pytest.mark.parametrize(
    "text",
    [
        "tokenizer='bert-base'",
        "max_tokens=4096",
        "tokens=['some', 'words']",
        "token_ids=[101, 2023]",
        "pad_token='[PAD]'",
        "token=7",
        "key=3",
        "sort_key='surname'",
        "author='Ada Lovelace'",
        "password=None",
        "password_file='/run/db'",
        "credentials=<Credentials at 0x7f00>",
        "PWD=/home/me/project",
        "url='http://host:8080/a@b'",
        "url='ssh://git@host/repo'",
        "a.c:3: read_token: Assertion `token == 3' failed.",
        "unexpected token: comma",
        "tool --token --verbose",
    ],
)
def test_harmless_text_stays(text):
    crash = with_arguments(text, message=text)
    assert masked(crash) == crash


def test_only_variables_with_a_secrets_name_and_some_length_are_masked():
    harmless = {"HF_TOKEN": "1", "CI_SECRET": "true", "PWD": "/home/me", "SSH_AUTH_SOCK": "/tmp/agent"}
    harmless |= {"GIT_AUTHOR_NAME": "Ada Lovelace", "TOKENIZERS_PARALLELISM": "disabled", "OLDPWD": "/home/you"}
    secret = {"PGPASSWORD": "first one", "STRIPE_KEY": "second", "DATABASE_URL": "pg://me:third%21@db"}
    secrets = secrets_in_environment(harmless | secret)
    assert masked_text(" ".join(harmless.values()), secrets) == " ".join(harmless.values())
    assert masked_text("first one, second, third!", secrets) == "***, ***, ***"


def test_a_locals_name_hides_its_value_only_where_nobody_asked_for_locals():
    texts = ("token='plain'", "db={'password': 'p'}", "copy='from-variable'")
    frames = tuple(Frame(language, locals=texts) for language in ("python", "native"))
    python, native = masked(Crash("abort", threads=(Thread(crashed=True, frames=frames),)), ["from-variable"]).frames
    assert python.locals == ("token='plain'", "db={'password': '***'}", "copy='***'")
    assert native.locals == ("token='***'", *python.locals[1:])


def test_printed_settings():
    text = "password: swordfish\n> Authorization: Basic bWU6cHc=\nexport API_TOKEN=abc\nswordfish again"
    assert masked_text(text) == "password: ***\n> Authorization: Basic ***\nexport API_TOKEN=***\n*** again"


def test_a_secret_that_one_field_names_is_masked_in_all_but_the_codes_names():
    culprit = Frame(function="postgres::open", source='open(password="typed", token=token)')
    crash = Crash(
        "abort",
        message="no swordfish here",
        culprit=culprit,
        threads=(Thread(frames=(culprit,)),),
        signature="abort | postgres::open",
        notes=("swordfish",),
        experiments=(Experiment("alone", finding="it said swordf…"),),
        command=("tool", "--password", "swordfish", "--secret=a b", "-c", "TOKEN=t run"),
    )
    crash = masked(crash, ["postgres"])
    assert "swordf" not in json.dumps(crash.to_json())
    assert crash.command == ("tool", "--password", "***", "--secret=***", "-c", "TOKEN=***")
    assert (crash.signature, crash.culprit.source) == ("abort | postgres::open", 'open(password="***", token=token)')


def test_a_signature_keeps_no_part_of_a_secret():
    crash = analyse(Evidence(signal="SIGABRT", message="refused abc-1234-xyz"))
    assert masked(crash, ["abc-1234-xyz"]).signature == "abort | refused ***"


@seeded
@given(strategies.text(min_size=3, max_size=20), strategies.integers(6, 40))
def test_a_known_secret_however_it_is_escaped_or_cut(middle, width):
    secret = f"Qz7k{middle}Wx"
    for text in (secret, repr(secret), repr(secret.encode()), repr(f"'\"{secret}"), json.dumps(secret)):
        assert "Qz7k" not in masked_text(text, [secret])
        assert "Qz7k" not in masked_text(text[: width + 3] + "…", [secret])


@seeded
@given(strategies.text("ab1 '\"\\$`;&|*()\n", min_size=1, max_size=12))
def test_a_masked_command_has_the_same_words_for_a_shell(tail):
    secret = "Qz7k" + tail
    words = ["--token", secret, f"--db-password={secret}", "it's; $kept", "t.py::t[token=abc]"]
    line = f"API_TOKEN={shlex.quote(secret)} printf '%s\\n' {shlex.join(words)} 2>&1 | cat"
    command = masked(Crash("abort", advice=(Advice("rerun", "", line),))).advice[0].command
    assert command.startswith("API_TOKEN='***' printf")
    printed = subprocess.check_output(command, shell=True, text=True).splitlines()
    assert printed == ["--token", "***", "--db-password=***", *words[3:]]


def test_a_masked_command_for_cmd():
    crash = Crash("abort", advice=(Advice("rerun", "", 'set "API_TOKEN=a&b" && pytest "--password=c d" t.py'),))
    assert masked(crash).advice[0].command == 'set "API_TOKEN=***" && pytest "--password=***" t.py'
