"""A mailbox gives its whole records, whatever became of its writer."""

from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings, strategies

from pytest_nativecrash.process.mailbox import Mailbox
from pytest_nativecrash.process.notices import Notices

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=50)


@seeded
@given(strategies.lists(strategies.tuples(strategies.text(), strategies.integers()), min_size=1), strategies.data())
def test_torn_record_is_left_out(tmp_path_factory, records, data):
    mailbox = Mailbox(lambda: str(tmp_path_factory.getbasetemp() / "journal"))
    mailbox.cut()
    for record in records:
        whole = mailbox.size()
        mailbox.post(record)
    mailbox.cut(data.draw(strategies.integers(whole, mailbox.size() - 1)))
    mailbox.close()
    assert mailbox.read() == (records[:-1], whole)


def test_record_that_the_disk_refuses_is_kept_for_its_writer(tmp_path):
    mailbox = Mailbox(lambda: str(tmp_path / "missing" / "journal"))
    assert mailbox.post("first") != 0
    assert mailbox.read()[0] == ["first"]


def test_only_the_first_claim_holds(tmp_path):
    notices = Notices(str(tmp_path), "claims")
    assert [notices.claim("key", name) for name in "ab"] == [True, False]
    assert notices.read_all() == ["a"]


def test_threads_that_post_at_once_lose_and_double_nothing(tmp_path):
    mailbox = Mailbox(lambda: str(tmp_path / "inbox"))
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(mailbox.post, range(2000)))
    mailbox.close()
    assert sorted(mailbox.read()[0]) == list(range(2000))
