"""The CPU time and memory of `demur calibrate`, on generated records and on copied episodes."""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
from collections.abc import Iterable
from itertools import accumulate, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.data import data_file
from benchmarks.report import Report, reporting


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


RECORD_FLOORS = {10_000: Cost(30, 400), 100_000: Cost(120, 800)}
MAX_GROWTH = 12
"""Of either cost, for ten times the records."""
EPISODES = 3000
EPISODE_FLOORS = (
    ("a step budget", {"max_failure_rate": 0.1}, Cost(45, 750)),
    ("a run budget too", {"max_failure_rate": 0.1, "max_run_failure_rate": 0.2}, Cost(180, 1000)),
)
MODELS = {"small": 0.0, "medium": 1.0, "large": 2.0}
DOMAINS = 20
WORDS = 30_000


def write_records(path: Path, count: int) -> None:
    """Prompts of about 70 words with Zipf's frequencies, and answers with both kinds of signal."""
    rng = random.Random(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 10))) for _ in range(WORDS)]
    ranks = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))
    with path.open("w") as file:
        for item in range(count // len(MODELS) + 1):
            domain = rng.randrange(DOMAINS)
            topic = words[1000 + domain :: DOMAINS][:300]
            prompt = rng.choices(words, cum_weights=ranks, k=60) + rng.choices(topic, k=10)
            ease = rng.gauss(domain / DOMAINS, 1)
            for model, skill in MODELS.items():
                correct = rng.gauss(ease + skill, 1) > 0
                shape = (6, 1) if correct else (3, 2)
                record = {
                    "id": item,
                    "model": model,
                    "domain": f"domain {domain}",
                    "prompt": " ".join(prompt),
                    "answer": f"The answer is {'A' if correct else rng.choice('BCD')}.",
                    "token_probability": rng.betavariate(*shape),
                    "stated_confidence": round(rng.betavariate(*shape), 2),
                    "correct": correct,
                }
                print(json.dumps(record), file=file)


def write_episodes(path: Path) -> None:
    """Repeat tau-steps' training split. Each copy has its own task and its own first user turn."""
    lines = gzip.decompress(data_file("tau-steps", "train").read_bytes()).splitlines()
    with path.open("w") as file:
        for number, line in enumerate(islice(cycle(lines), EPISODES)):
            episode, copy = json.loads(line), number // len(lines)
            episode["id"] += f"/{copy}"
            episode["task"] += f"/{copy}"
            first = next(each for each in episode["messages"] if each["role"] == "user")
            first["content"] += f" ({copy})"
            print(json.dumps(episode), file=file)


def measure(path: Path, models: Iterable[str], budgets: dict[str, float]) -> Cost:
    """Calibrate on a file, in a process of its own."""
    urls = {model: {"url": "http://127.0.0.1:9000/v1"} for model in models}
    route = {"models": list(urls), "profile": "profile.json", **budgets}
    path.with_name("demur.yaml").write_text(json.dumps({"models": urls, "routes": {"a": route}}))
    command = [sys.executable, "-m", "router", "calibrate", path.name]
    process = subprocess.Popen(command, cwd=path.parent, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("demur calibrate failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(usage.ru_utime + usage.ru_stime, megabytes)


def add_row(report: Report, name: str, cost: Cost, floor: Cost) -> None:
    report.row(name, f"{cost.cpu_seconds:.0f} s", f"{cost.megabytes:.0f} MB")
    report.at_most(f"CPU seconds for {name}", cost.cpu_seconds, floor.cpu_seconds)
    report.at_most(f"Megabytes for {name}", cost.megabytes, floor.megabytes)


def records(report: Report, path: Path) -> None:
    costs = []
    for count, floor in RECORD_FLOORS.items():
        write_records(path, count)
        costs.append(measure(path, MODELS, {}))
        add_row(report, f"{count:,} records", costs[-1], floor)
    for name, small, large in zip(Cost._fields, *costs, strict=True):
        report.at_most(f"The growth of {name}", large / small, MAX_GROWTH)


def episodes(report: Report, path: Path) -> None:
    write_episodes(path)
    for name, budgets, floor in EPISODE_FLOORS:
        add_row(report, f"{EPISODES:,} episodes, {name}", measure(path, ["agent"], budgets), floor)


def main() -> None:
    parts = {"records": records, "episodes": episodes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="default: all")
    chosen = parser.parse_args().part or parts
    with reporting() as report:
        report.table("Input", "CPU", "Peak memory")
        for name in chosen:
            with TemporaryDirectory() as folder:
                parts[name](report, Path(folder, "records.jsonl"))


if __name__ == "__main__":
    main()
