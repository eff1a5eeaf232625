"""Requests and replies between a child and its watcher."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_nativecrash.backend import backend
from pytest_nativecrash.process.channel import Channel, NextTurn, WorkerEnded, ask

from ..support import wait_for


@pytest.fixture(params=["own", "loopback"])
def channel(request, monkeypatch):
    if request.param == "loopback":
        monkeypatch.setattr(backend, "channel_address", lambda: 0)
    with contextlib.closing(Channel(None)) as channel:
        yield channel


def test_long_reply_arrives_whole(channel):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, channel.contact, WorkerEnded(7, -11))
        question = wait_for(channel.next_question)
        question.reply("x" * 1_000_000)
        assert (question.request, len(reply.result())) == (WorkerEnded(7, -11), 1_000_000)


def test_request_without_the_secret_is_dropped(channel):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, channel.contact._replace(secret="0" * 32), NextTurn())
        assert wait_for(lambda: channel.next_question() or reply.done()) is True
        assert reply.result() is None


def test_wait_ends_without_a_reply_and_without_a_watcher(channel):
    assert ask(channel.contact, NextTurn(), seconds=0.01) is None
    channel.close()
    assert ask(channel.contact, NextTurn(), seconds=None) is None
