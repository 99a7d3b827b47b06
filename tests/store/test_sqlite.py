import asyncio
import random
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

from router.errors import StoreError
from router.policy.answer import Fault
from router.store import sqlite_file, write_buffer
from router.store import store as store_module
from router.store.decision import LoggedAttempt
from router.store.sqlite import SqliteStore
from tests.support.decisions import committed
from tests.support.needs import ROOT
from tests.support.polling import PATIENCE, eventually


@pytest.fixture
def path(tmp_path):
    return tmp_path / "demur.db"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(sqlite_file, "_LOCK_SECONDS", 0.05)


def find(store, id):
    return asyncio.run(store.decision(id))


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def ids(path):
    return [id for (id,) in sql(path, "SELECT id FROM decisions ORDER BY rowid")]


def named_in(expected, found):
    """`found` less the fields that `expected` does not name, since a decision may gain some."""
    if isinstance(expected, dict):
        return {key: named_in(value, found[key]) for key, value in expected.items()}
    if isinstance(expected, list):
        return [named_in(*pair) for pair in zip(expected, found, strict=True)]
    return found


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("BEGIN EXCLUSIVE")
        yield


def test_a_decision_reads_the_same_from_the_buffer_and_after_a_restart(path):
    attempts = (
        LoggedAttempt("large", 2.0, Fault.RATE_LIMITED, 429),
        LoggedAttempt("small", 0.3, None, 200, "r1", "v2", {"stated_confidence": 0.7}, 0.9, 0.85),
    )
    with closing(SqliteStore(path)) as store, locked(path):
        store.log(committed(attempts=attempts))
        buffered = find(store, "d1")
    with closing(SqliteStore(path)) as store:
        assert find(store, "d1") == buffered
    expected = {
        "id": "d1",
        "time": "2023-11-14T22:13:20.250Z",
        "route": "assistant",
        "mode": "enforce",
        "action": "commit",
        "reason": "good_enough",
        "standing": "gated",
        "certified": True,
        "model": "small",
        "domains": ["maths"],
        "placed_by": "declared",
        "threshold": 0.8,
        "profile_revision": "abc123",
        "attempts": [
            {
                "model": "large",
                "seconds": 2.0,
                "fault": "rate_limited",
                "status": 429,
                "response_id": None,
                "reported_model": None,
                "signals": {},
                "probability": None,
                "own_probability": None,
                "needed": None,
                "extra_calls": [],
            },
            {
                "model": "small",
                "seconds": 0.3,
                "fault": None,
                "status": 200,
                "response_id": "r1",
                "reported_model": "v2",
                "signals": {"stated_confidence": 0.7},
                "probability": 0.9,
                "own_probability": 0.85,
                "needed": None,
                "extra_calls": [],
            },
        ],
        "added_seconds": 0.0004,
    }
    assert named_in(expected, buffered) == expected


@pytest.mark.parametrize("id", ["d2", "", "' OR 1=1 --", "d1\x00", "\ud800"])
def test_an_unknown_id_finds_nothing(path, id):
    with closing(SqliteStore(path)) as store:
        store.log(committed())
        eventually(lambda: ids(path))
        assert find(store, id) is None


def test_closing_writes_every_batch_in_order(path):
    expected = [f"d{n}" for n in range(1234)]
    with closing(SqliteStore(path)) as store:
        for id in expected:
            store.log(committed(id=id))
    assert ids(path) == expected
    assert store.dropped == 0
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]
    store.log(committed(id="late"))
    assert store.dropped == 1


def test_a_locked_database_fills_the_buffer_and_then_recovers(path):
    with closing(SqliteStore(path, capacity=10)) as store:
        assert store.healthy
        with locked(path):
            store.log(committed(id="d0"))
            eventually(lambda: not store.healthy)
            for n in range(1, 25):
                store.log(committed(id=f"d{n}"))
            assert store.dropped == 15
            assert find(store, "d9")["id"] == "d9"
            assert find(store, "d10") is None
        eventually(lambda: store.healthy)
        store.log(committed(id="after"))
    assert ids(path) == [*(f"d{n}" for n in range(10)), "after"]
    assert store.dropped == 15


def test_closing_gives_up_on_a_locked_database(path, monkeypatch, caplog):
    monkeypatch.setattr(write_buffer, "_CLOSE_SECONDS", 0.1)
    store = SqliteStore(path)
    with locked(path):
        store.log(committed())
        store.close()
    assert store.dropped == 1
    assert "1 decisions were not stored" in caplog.text


@pytest.mark.parametrize("bad", [{"route": "\ud800"}, {"time": float("nan")}, {"time": 1e18}])
def test_a_decision_that_cannot_be_stored_holds_up_no_other(path, bad):
    with closing(SqliteStore(path)) as store:
        store.log(committed(id="bad", **bad))
        store.log(committed(id="good", threshold=np.float32(0.5)))
    assert (ids(path), store.dropped) == (["good"], 1)


def test_reading_a_store_that_is_gone_is_an_error_and_not_a_miss(path):
    with closing(SqliteStore(path)) as store:
        path.unlink()
        with pytest.raises(StoreError, match="cannot be read"):
            find(store, "d1")


def test_processes_create_and_write_one_file_at_once(path):
    script = """
import pathlib, sys
from router.store.sqlite import SqliteStore
from tests.support.decisions import committed
print(flush=True)
input()
store = SqliteStore(pathlib.Path(sys.argv[1]))
for n in range(600):
    store.log(committed(id=f"{sys.argv[2]}{n}"))
store.close()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    workers = [
        subprocess.Popen([sys.executable, "-c", script, path, name], cwd=ROOT, **pipes)
        for name in "abcd"
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
    for worker in workers:
        worker.communicate(timeout=60)
    assert [worker.returncode for worker in workers] == [0] * 4
    assert len(ids(path)) == 2400


def test_an_older_file_is_migrated_and_keeps_its_decisions(path, monkeypatch):
    with closing(SqliteStore(path)) as store:
        store.log(committed())
    monkeypatch.setattr(
        sqlite_file, "MIGRATIONS", (*sqlite_file.MIGRATIONS, ("CREATE TABLE next (x)",))
    )
    with closing(SqliteStore(path)) as store:
        assert find(store, "d1")["route"] == "assistant"
    assert sql(path, "SELECT * FROM next") == []
    assert sql(path, "PRAGMA user_version") == [(len(sqlite_file.MIGRATIONS),)]


def test_a_migration_that_fails_changes_nothing(path, monkeypatch):
    SqliteStore(path).close()
    before = sql(path, "SELECT sql FROM sqlite_master")
    broken = ("CREATE TABLE next (x)", "DROP TABLE absent")
    monkeypatch.setattr(sqlite_file, "MIGRATIONS", (*sqlite_file.MIGRATIONS, broken))
    with pytest.raises(StoreError):
        SqliteStore(path)
    assert sql(path, "SELECT sql FROM sqlite_master") == before


def later_release(path):
    SqliteStore(path).close()
    sql(path, "PRAGMA user_version = 99")


def cut_short(path):
    SqliteStore(path).close()
    sql(path, "PRAGMA wal_checkpoint(TRUNCATE)")
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (later_release, "later release.*Upgrade Demur"),
        (cut_short, "Restore it from a backup"),
        (lambda path: sql(path, "CREATE TABLE decisions (x)"), "another program.*another path"),
        (lambda path: sql(path, "PRAGMA application_id = 7"), "another program"),
        (lambda path: path.write_text("routes: {}\n" * 50), "not a database.*another path"),
        (lambda path: path.write_text("x"), "not a database.*another path"),
    ],
)
def test_a_file_that_is_not_ours_to_write_is_refused_and_untouched(path, make, message):
    make(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message) as raised:
        SqliteStore(path)
    assert str(path) in str(raised.value)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["absent/demur.db", "file/demur.db", "folder", "x" * 300])
def test_an_unwritable_path_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(StoreError, match="writable") as raised:
        SqliteStore(tmp_path / name)
    assert str(tmp_path / name) in str(raised.value)
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["file", "folder"]


def test_a_read_only_file_is_refused_and_gains_no_side_files(path):
    SqliteStore(path).close()
    path.chmod(0o444)
    path.parent.chmod(0o777)
    script = """
import os, pathlib
from router.store.sqlite import SqliteStore
if os.getuid() == 0:  # Root may write anything.
    os.setuid(65534)
SqliteStore(pathlib.Path("demur.db"))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=path.parent, capture_output=True)
    assert b"StoreError: demur.db: the store is read-only" in run.stderr
    assert list(path.parent.iterdir()) == [path]


def test_a_path_is_not_read_as_a_uri(tmp_path):
    path = tmp_path / "a b%20?mode=memory#é.db"
    with closing(SqliteStore(path)) as store:
        store.log(committed())
    assert ids(path) == ["d1"]


def test_a_disk_that_hangs_is_noticed_and_given_up_on(path, connect, monkeypatch):
    thawed = threading.Event()
    store = connect(str(path))
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "_CALL_SECONDS", 0.05)
        patch.setattr(write_buffer, "_SILENT_SECONDS", 0.2)
        patch.setattr(sqlite_file.SqliteFile, "_check", lambda self, verb: thawed.wait(PATIENCE))
        with pytest.raises(StoreError, match="gave no answer"):
            store.decision("d1")
        eventually(lambda: not store.healthy)
        thawed.set()
        eventually(lambda: store.healthy)


def test_a_deleted_file_is_noticed_and_started_anew(path, connect, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_GONE_SECONDS", 1)
    monkeypatch.setattr(sqlite_file, "_LOCK_SECONDS", 1)  # The two stores wait for each other.
    stores = connect(str(path)), connect(str(path))
    stores[0].put("k", "old", 1)
    assert stores[1].get("k", "old")
    path.unlink()
    with pytest.raises(StoreError, match="deleted"):
        stores[0].put("k", "lost", 1)
    eventually(lambda: not any(store.healthy for store in stores))
    stores[0].log(committed())
    eventually(lambda: all(store.healthy for store in stores))
    stores[0].put("k", "new", 1)
    assert [document.key for document in stores[1].list("k").items] == ["new"]
    assert ids(path) == ["d1"]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def on_disk(path):
    # Read by another process: closing the file in this one would drop SQLite's locks.
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True).stdout


def test_rows_that_move_between_pages_leave_no_copy(path, connect):
    store, draw, live = connect(str(path)), random.Random(1), {}
    for n in range(12_000):
        key = str(draw.randrange(3000))
        live[key] = n
        store.put_later("k", key, f"<S{n}>" * draw.randrange(2, 120))
        if n % 300 == 299:
            store.count("k")
    current = {b"%d" % n for n in live.values()}
    eventually(lambda: set(re.findall(rb"<S(\d+)>", on_disk(path))) == current)


def test_what_is_removed_leaves_the_disk(path, connect):
    store = connect(str(path), days=1)
    store.log(committed(route="SECRET"))
    for n in range(400):
        store.put_later("k", f"kept {n}", "KEPT" * (n % 50))
        store.put_later("k", f"replaced {n}", "SECRET" * (n % 70))
        store.put_later("k", f"expired {n}", "SECRET" * (n * 7 % 900), ttl=0.3)
    store.put("k", "deleted", "SECRET" * 10_000)
    cursor = store.append("s", ["SECRET" * n for n in range(100)])
    assert b"SECRET" in on_disk(path)
    for n in range(400):
        store.put_later("k", f"replaced {n}", None)
    store.delete("k", "deleted")
    store.trim("s", cursor)
    eventually(lambda: b"SECRET" not in on_disk(path))
    assert b"KEPT" in on_disk(path)
    assert sql(path, "SELECT * FROM tags") == []


def test_the_buffer_of_documents_is_bounded(path, caplog):
    with closing(SqliteStore(path, capacity=2)) as store:
        with locked(path):
            for key, value in [("a", 1), ("b", 1), ("c", 1), ("a", 2)]:
                store.put_later("k", key, value)
            assert not store.healthy
        eventually(lambda: store.healthy)
        kept = asyncio.run(store.list("k")).items
    assert [(document.key, document.value) for document in kept] == [("a", 2), ("b", 1)]
    assert "being dropped" in caplog.text
