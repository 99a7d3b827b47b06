"""`demur demo`, as a user runs it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from router.cli import app
from router.config.load import load_config, load_policy
from router.demo.server import port_if_free
from router.demo.split import BUILT_IN
from router.records.read import read_records
from tests.support.browser import chromium
from tests.support.command import DEMUR, run
from tests.support.needs import ROOT, program
from tests.support.polling import PATIENCE
from tests.support.synthetic import make_records, write_records

RATES = r" +([\d.]+)% \(.*\) +([\d.]+)% \(.*\)"


def rates(label, output):
    return [tuple(map(float, found)) for found in re.findall(label + RATES, output)]


def shell(command):
    environ = {**os.environ, "no_proxy": "127.0.0.1"}
    done = subprocess.run(command, shell=True, capture_output=True, env=environ, timeout=PATIENCE)
    assert done.returncode == 0, command
    return done.stdout.decode()


def read_console(link):
    """The text of each view, as a browser shows it."""
    with chromium(program("chromium")) as browser:
        page, texts = browser.new_page(), {}
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(link)
        page.get_by_text("This is a replay").wait_for()
        for view in ("Reviews", "Audits", "Overview"):
            page.get_by_role("link", name=view, exact=True).click()
            expect(page).to_have_title(f"{view} · Demur", timeout=PATIENCE * 1000)
            texts[view] = page.inner_text("body")
        return texts


@pytest.fixture
def installed(tmp_path_factory):
    """An unpacked wheel. The working folder comes first on the path, so its copy is what runs."""
    project, folder = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("installed")
    shutil.copytree(
        ROOT / "router", project / "router", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    run("-m", "hatchling", "build", "-t", "wheel", cwd=project, command=[sys.executable])
    with zipfile.ZipFile(next((project / "dist").iterdir())) as wheel:
        wheel.extractall(folder)
    return folder


def test_from_a_wheel_it_compares_and_serves_until_interrupted(tmp_path, installed):
    program("curl")
    program("chromium")
    files = set(installed.iterdir())
    with subprocess.Popen(
        [*DEMUR, "demo", "--port", "0"],
        cwd=installed,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output:
                output += (line := demo.stdout.readline())
                assert line, demo.stderr.read()
            console, agent_console = map(read_console, re.findall(r"http\S+/demur/#\S+", output))
            commands = re.findall(r"(?ms)^  (curl .*?)\n\n", output)
            answer, refusal, decision, metrics = map(shell, commands)
            demo.send_signal(signal.SIGINT)
            errors = demo.communicate(timeout=PATIENCE)[1]
        finally:
            demo.kill()

    assert (demo.returncode, "Traceback" in errors, list(tmp_path.iterdir())) == (0, False, [])
    assert set(installed.iterdir()) == files
    assert "This is a replay" in output
    assert max(map(len, output.splitlines())) <= 80
    ((coverage, failures),) = rates("After: Demur, budget 10%", output)
    assert coverage >= 35
    assert failures <= 10
    assert ("over the budget" in output) == (failures > 10)
    assert [(covered, wrong > 30) for covered, wrong in rates(r"Before: \S+", output)] == [
        (100, True),
        (100, True),
    ]

    head, _, body = answer.partition("\r\n\r\n")
    model = re.search(r"x-demur-model: (\S+)", head)[1]
    (record,) = (
        record
        for record in read_records([BUILT_IN])
        if record.model == model and json.dumps(record.request["messages"][-1]) in commands[0]
    )
    assert json.loads(body)["choices"][0]["message"]["content"] == record.answer.text
    assert record.correct
    assert refusal.startswith("HTTP/1.1 400")
    error = json.loads(refusal.partition("\r\n\r\n")[2])["error"]
    assert (error["code"], error["reason"]) == ("demur_abstain", json.loads(decision)["reason"])
    assert 'action="abstain"' in metrics

    assert "This is a replay" in console["Overview"]
    low, high = re.search(r"95% interval ([\d.]+)% to ([\d.]+)%", console["Overview"]).groups()
    assert float(low) < failures < float(high) < failures + 8
    drills, large_refunds = 5, 14
    assert f"\n{drills + large_refunds} waiting" in console["Reviews"]
    assert "\n8 waiting" in console["Audits"]
    assert "refund_order" in console["Reviews"]
    assert "refund_order" in agent_console["Overview"]
    assert "refund_order" not in console["Overview"]


@pytest.fixture
def few(tmp_path):
    write_records(tmp_path / "records.jsonl", make_records(count=90))
    return tmp_path / "records.jsonl"


def demo_here(*options):
    result = CliRunner().invoke(app, ["demo", *map(str, options)])
    assert result.exit_code == 0, (result.output, result.exception)
    return result


def test_it_exits_when_told(few, monkeypatch):
    monkeypatch.setattr("router.demo.split.BUILT_IN", few)
    output = demo_here("--exit", "--budget", "20%").stdout
    assert rates("After: Demur, budget 20%", output)
    assert "curl" not in output


def test_it_shows_a_call_caught_mended_and_put_to_a_person(few, monkeypatch):
    monkeypatch.setattr("router.demo.split.BUILT_IN", few)
    output = demo_here("--exit", "--budget", "20%").stdout
    assert "This is a replay of a help-desk agent" in output
    example = re.search(r"(?s)  Customer.*?\n\n", output)[0]
    assert re.findall(r"(?m)^  (\w+)\W+(\w+)", example)[1:] == [
        ("Model", "refund_order"),
        ("Demur", "This"),
        ("Model", "find_order"),
        ("Tool", "order_id"),
        ("Model", "refund_order"),
        ("Demur", "Held"),
        ("Reviewer", "Approved"),
        ("Tool", "Refunded"),
    ]
    assert "which no person or tool has given" in " ".join(example.split())


def test_with_other_records_it_exits_when_done(few):
    totals = few.with_name("totals.json")
    totals.write_text('{"results": {}, "configs": {}}')
    result = demo_here("--records", few.parent)
    assert rates("After: Demur, budget 5%", result.stdout)
    assert "tiny models" not in result.stdout
    assert "help-desk" not in result.stdout
    assert f"Note: {totals}: holds totals only" in result.stderr


def test_replay_notes_what_an_import_left_out(few):
    totals = few.with_name("totals.json")
    totals.write_text('{"results": {}, "configs": {}}')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(app, ["replay", str(few), str(totals), "--port", port])
    assert f"Note: {totals}: holds totals only" in result.stderr


def test_a_port_that_is_taken_gives_way_to_any():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert port_if_free(port) == 0
    assert port_if_free(port) == port


@pytest.mark.parametrize("name", ["demo", "hosted"])
def test_each_committed_profile_certifies_its_route(name):
    policy = load_policy(load_config(ROOT / "profiles" / name / "demur.yaml"), "assistant")
    assert policy.certificates["classified"].route.coverage > 0
