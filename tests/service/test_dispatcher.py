"""The dispatcher's thread, with its poll so slow that only a commit can explain what it does."""

import time

import pytest
from sqlalchemy import text

from app.auth.service import create_token
from app.core import commits
from app.jobs.workers import report_alive
from app.service import Service
from expunge.schemas.enums import Role
from tests.servers import eventually
from worker.jobs.running import run_job


@pytest.fixture
def elsewhere(each_ledger):
    """The ledger as another process has it, which shares nothing in memory with the API."""
    other = Service.open(each_ledger.settings)
    yield other
    other.ledger.engine.dispose()


@pytest.fixture
def rounds(each_ledger, monkeypatch):
    """Runs the dispatcher, and grows by one item at each of its rounds."""
    monkeypatch.setattr("app.dispatcher.POLL_SECONDS", 600)
    monkeypatch.setattr("app.dispatcher.PAUSE_AFTER_ERROR_SECONDS", 0)
    each_ledger.add()
    seen, notify = [], each_ledger.notify
    monkeypatch.setattr(each_ledger, "notify", lambda unclaimed: (notify(unclaimed), seen.append(unclaimed)))
    with each_ledger.api.state.dispatcher.running():
        wait_until_idle(seen)
        yield seen


def wait_until_idle(rounds):
    def is_idle():
        before = len(rounds)
        time.sleep(0.7)
        return 0 < before == len(rounds)

    eventually(is_idle)


def test_commits_carry_a_request_to_its_certificate_and_then_the_dispatcher_sleeps(each_ledger, elsewhere, rounds):
    request = each_ledger.submit("person-001")
    eventually(lambda: each_ledger.unclaimed)
    wait_until_idle(rounds)
    run_job(elsewhere, *each_ledger.unclaimed)
    eventually(lambda: each_ledger.request(request)["status"] == "certified")
    wait_until_idle(rounds)


def test_a_notice_follows_a_commit_that_changed_something_and_no_other(each_ledger, elsewhere):
    notices = commits.listen(each_ledger.service.ledger.engine, 0.5)
    assert next(notices)
    report_alive(elsewhere, "worker", {"device": "cpu"})
    with elsewhere.ledger.write():
        pass
    assert not next(notices)
    create_token(elsewhere.ledger, Role.AUDITOR)
    assert [next(notices), next(notices)] == [True, False]
    notices.close()


def test_the_poll_makes_up_for_a_notice_that_was_lost(each_ledger, elsewhere, monkeypatch):
    monkeypatch.setattr(commits, "listen", lambda *_: iter(()))
    each_ledger.add()
    request = each_ledger.submit("person-001")
    (job_id,) = each_ledger.tick()
    with each_ledger.api.state.dispatcher.running():
        run_job(elsewhere, job_id)
        eventually(lambda: each_ledger.request(request)["status"] == "certified")


@pytest.mark.parametrize("each_ledger", ["postgresql"], indirect=True)
def test_the_dispatcher_listens_again_after_its_connection_is_cut(each_ledger, elsewhere, rounds):
    listening = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    (cut,) = elsewhere.ledger.all(text(f"SELECT pid {listening}"))
    elsewhere.ledger.all(text(f"SELECT pg_terminate_backend({cut})"))
    eventually(lambda: elsewhere.ledger.all(text(f"SELECT pid {listening} AND pid <> {cut}")))
    wait_until_idle(rounds)
    before = len(rounds)
    create_token(elsewhere.ledger, Role.AUDITOR)
    eventually(lambda: len(rounds) > before)
