"""docker-compose.yml's services as processes on loopback, with its commands, keys and files.

Only what a container engine would supply is replaced: host names, ports and mounted paths.
"""

import http.client
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from ruamel.yaml import YAML

from tests.support.command import DEMUR
from tests.support.needs import ROOT, program
from tests.support.polling import PATIENCE, eventually
from tests.support.redis import RedisServer
from tests.support.scrapes import total

SCRAPE_SECONDS = 0.25
REPLICAS = ("demur-1", "demur-2")


def load_yaml(path):
    return YAML(typ="safe").load(path)


def dockerfile():
    """Each instruction, as its name and the rest."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", " ")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]


SERVICES = load_yaml(ROOT / "docker-compose.yml")["services"]
IMAGE = dict(dockerfile())


def until(condition, what):
    starting = httpx.TransportError, ConnectionError
    return eventually(condition, 180, what=what, ignoring=starting, pause=0.1)


def reserve(stack):
    """A port that stays ours, and that a server with SO_REUSEADDR can still listen on."""
    held = stack.enter_context(socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


class Meter(ThreadingHTTPServer):
    """In front of the replay: it counts calls, and can fail them or report another version."""

    def __init__(self, replay_port):
        self.calls, self.failing, self.version = [], False, ""
        self.usage = []
        meter = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                model = json.loads(body)["model"]
                meter.calls.append(model)
                status, answer = 503, {"error": {"message": "overloaded"}}
                if not meter.failing:
                    with closing(http.client.HTTPConnection("127.0.0.1", replay_port)) as replay:
                        replay.request("POST", self.path, body)
                        reply = replay.getresponse()
                        status, answer = reply.status, json.load(reply)
                    answer["model"] = model + meter.version
                    meter.usage.append((model, answer["usage"]))
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", len(data := json.dumps(answer).encode()))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)


class Stack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def up(self):
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=PATIENCE))
        self.ports = {name: reserve(self) for name in (*REPLICAS, "replay", "prometheus")}
        self.redis = self.enter_context(closing(RedisServer(self.folder)))
        self.meter = self.enter_context(Meter(self.ports["replay"]))
        threading.Thread(target=self.meter.serve_forever, daemon=True).start()
        self.callback(self.meter.shutdown)
        self._addresses = {f"{name}:8080": self.ports[name] for name in REPLICAS}
        self._addresses |= {"redis:6379": self.redis.port, "replay:9000": self.meter.server_port}

        self._start(
            "prometheus",
            program("prometheus"),
            f"--config.file={self._mount('prometheus')}/etc/prometheus/prometheus.yml",
            f"--storage.tsdb.path={self.folder / 'tsdb'}",
            f"--web.listen-address=127.0.0.1:{self.ports['prometheus']}",
        )
        self.redis.start(*shlex.split(SERVICES["redis"]["command"])[1:])
        for name in ("replay", *REPLICAS):
            self._start(name, *DEMUR, *self._arguments(name))
        until(lambda: self.http.get(f"{self.url('replay')}/v1/models"), "the replay")
        until(lambda: self.http.get(f"{self.url('prometheus')}/-/ready").is_success, "Prometheus")

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def traffic(self, *options):
        """Runs that service to its end, and returns what it printed."""
        service = SERVICES["traffic"]
        python, *entry = shlex.split(service["entrypoint"])
        assert python == "python"
        done = subprocess.run(
            [sys.executable, *entry, *self._arguments("traffic"), *map(str, options)],
            env=os.environ | service["environment"],
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def admin(self, method, path, replica=REPLICAS[0], **given):
        key = SERVICES["traffic"]["environment"]["DEMUR_ADMIN_KEY"]
        url, headers = f"{self.url(replica)}/demur/{path}", {"authorization": f"Bearer {key}"}
        return self.http.request(method, url, headers=headers, **given).raise_for_status().json()

    def catch_up(self):
        """Has each replica read what is in the store, which a scrape does not make it do."""
        for replica in REPLICAS:
            for path in ("routes", "reviews"):
                self.admin("GET", path, replica)

    def count(self, metric, **labels):
        """The sum over the replicas, as they give it at this moment."""
        pages = (self.http.get(f"{self.url(name)}/metrics").text for name in REPLICAS)
        return sum(total(page, metric, **labels) for page in pages)

    def prometheus(self, path, **given):
        reply = self.http.get(f"{self.url('prometheus')}/api/v1/{path}", params=given)
        assert reply.is_success, (given, reply.text)
        return reply.json()["data"]

    def scraped(self):
        """A moment, later than now, just before which each replica was scraped afresh."""
        since = time.time()
        fresh = f"count(up == 1 and timestamp(up) > {since} and time() - timestamp(up) <= "
        fresh += f"{SCRAPE_SECONDS}) == {len(REPLICAS)}"

        def settled():
            # A scrape is stamped when it begins, so a later moment may yet gain samples.
            span = {"start": since - 1, "end": time.time() - 1, "step": 0.05}
            found = self.prometheus("query_range", query=fresh, **span)["result"]
            return found and found[0]["values"][-1][0]

        return until(settled, "a scrape of each replica")

    def _local(self, text):
        for address, port in self._addresses.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        # Evaluating every alert as often as it scrapes would starve the replicas on a busy machine.
        text = text.replace("evaluation_interval: 15s", "evaluation_interval: 2s")
        return re.sub(r"(scrape_interval): 15s", rf"\1: {SCRAPE_SECONDS * 1000:.0f}ms", text)

    def _mount(self, name):
        root = self.folder / name
        for volume in SERVICES[name].get("volumes", []):
            source, target, *_ = volume.split(":")
            if source.startswith("./"):
                copy, data = Path(f"{root}{target}"), (ROOT / source).read_bytes()
                copy.parent.mkdir(parents=True, exist_ok=True)
                is_yaml = copy.suffix in (".yml", ".yaml")
                copy.write_bytes(self._local(data.decode()).encode() if is_yaml else data)
        return root

    def _arguments(self, name):
        command = SERVICES[name].get("command") or shlex.join(json.loads(IMAGE["CMD"]))
        command = re.sub(r"--port \d+", f"--port {self.ports.get(name)}", self._local(command))
        command = command.replace("0.0.0.0", "127.0.0.1")
        return shlex.split(command.replace(" /etc/", f" {self._mount(name)}/etc/"))

    def _start(self, name, *command):
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        environment = os.environ | SERVICES[name].get("environment", {})
        process = subprocess.Popen(command, env=environment, cwd=ROOT, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
