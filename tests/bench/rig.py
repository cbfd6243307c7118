"""The servers that the serving benchmark compares. The one under test has one core, and all else has another."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.request import Request, urlopen

from tests.support.harness import GATE, KEY, free_port, write_config
from tests.support.oracle import PIN
from tests.support.processes import SIDECAR, wait_until
from tests.support.shared import find_program
from tests.support.wire import certified

UNDER_TEST, THE_REST = ({core} for core in (sorted(os.sched_getaffinity(0)) * 2)[:2])

CRITERIA = {"billing": "Charges and refunds", "access": "Signing in", "bug": "Something is broken", "other": "The rest"}
QUESTION = {"type": "choice", "instructions": "Which queue should handle this ticket?", "criteria": CRITERIA}
SHARES = {"billing": 0.94, "access": 0.01, "bug": 0.02, "other": 0.03}
ANSWER = {"type": "choice", "choice": "billing", "confidence": 0.91, "probabilities": SHARES}
REPLY = {"model": PIN, "answers": {"queue": ANSWER}, "usage": {"input_tokens": 231, "output_tokens": 4}}

THREE_QUESTIONS = {
    "queue": QUESTION,
    "urgent": {"type": "yes_no", "instructions": "Does this ticket need a reply today?"},
    "severity": {
        "type": "score",
        "instructions": "How bad is it?",
        "criteria": ["none", "low", "fair", "high", "outage"],
    },
}
LEVELS = {"0": 0.01, "1": 0.02, "2": 0.93, "3": 0.03, "4": 0.01}
THREE_ANSWERS = {
    "queue": ANSWER,
    "urgent": {"type": "noul", "noul": 0.95},
    "severity": {"type": "score", "score": 2.01, "confidence": 0.9, "probabilities": LEVELS},
}

NGINX = """
daemon off; master_process off; pid {directory}/{name}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 10000000; client_max_body_size 32m; default_type application/json;
  client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
  uwsgi_temp_path {directory}; scgi_temp_path {directory};
  {server}
}}
"""
WRK = """
wrk.method = "POST"
wrk.body = io.open("{body}"):read("*a")
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer {key}"
done = function(summary, latency)
  local e = summary.errors
  print("RESULT", summary.requests, e.connect + e.read + e.write + e.status + e.timeout,
        latency:percentile(50), latency:percentile(99))
end
"""


def ticket(size=700):
    return ("I was charged twice for my plan, and would like the second payment back. " * (size // 70 + 1))[:size]


def proxy_body(state):
    return json.dumps({"model": "jev-latest", "state": state, "questions": {"queue": QUESTION}}).encode()


def decide_body(input):
    return json.dumps({"input": input, "own_answer": "other", "key": "T-1"}).encode()


def need(name):
    return find_program(name) or sys.exit(f"{name} is not installed; on Debian: apt-get install nginx-light wrk")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Server:
    name: str
    port: int
    path: str
    body: bytes
    process: object = None
    ready_s: float = 0

    def cpu_s(self):
        if self.process is None:
            return 0
        fields = Path(f"/proc/{self.process.popen.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mb(self):
        status = Path(f"/proc/{self.process.popen.pid}/status").read_text() if self.process else "VmRSS: 0"
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


class Rig:
    def __init__(self, processes):
        os.sched_setaffinity(0, THE_REST)
        self.processes, self.directory = processes, processes.directory
        port, secure_port, key = free_port(), free_port(), self.directory / "server.pem"
        certified(self.directory)
        self.secure_url, self.authority = f"https://127.0.0.1:{secure_port}", str(self.directory / "ca.pem")
        addresses = f"listen 127.0.0.1:{port}; listen 127.0.0.1:{secure_port} ssl;"
        secure = f"ssl_protocols TLSv1.3; ssl_certificate {key}; ssl_certificate_key {key};"
        replies = {"/": REPLY, "/three/": REPLY | {"answers": THREE_ANSWERS}}
        routes = "".join(f"location {path} {{ return 200 '{json.dumps(reply)}'; }}" for path, reply in replies.items())
        routes += "location = /count { stub_status; }"
        self._nginx("oracle", port, f"server {{ {addresses} {secure} {routes} }}", THE_REST)
        self.direct, self.oracle_url = (
            Server("direct", port, "/v1/systemone", proxy_body(ticket())),
            f"http://127.0.0.1:{port}",
        )

    def nginx(self):
        port, upstream = free_port(), f"upstream oracle {{ server 127.0.0.1:{self.direct.port}; keepalive 128; }}"
        passing = 'proxy_pass http://oracle; proxy_http_version 1.1; proxy_set_header Connection "";'
        process, _ = self._nginx(
            "proxy", port, f"{upstream} server {{ listen 127.0.0.1:{port}; location / {{ {passing} }} }}", UNDER_TEST
        )
        return Server("nginx", port, self.direct.path, self.direct.body, process)

    def bare(self, secure=False):
        port, url = free_port(), self.secure_url if secure else self.oracle_url
        started = self.start(
            port, sys.executable, "-m", "tests.bench.bare", port, url, env={"SSL_CERT_FILE": self.authority}
        )
        return Server("bare aiohttp" + ", TLS" * secure, port, self.direct.path, self.direct.body, *started)

    def sidecar(self, route, url=None, secure=False, oracles=None, queue=None, **jev):
        if secure:
            url, jev = self.secure_url, {**jev, "ca_file": self.authority}
        (directory := self.directory / str(port := free_port())).mkdir()
        queue = {"question": QUESTION, "precondition": "input != null", **(queue or {})}
        changes = {"listen": f"127.0.0.1:{port}", "jev": jev, "queue": queue, "oracles": oracles}
        config = write_config(directory, url or self.oracle_url, **changes)
        path, body = ("/v1/decide/queue", decide_body) if route == "decide" else ("/proxy/jev/v1/systemone", proxy_body)
        return Server(
            f"sidecar {route}" + ", TLS" * secure,
            port,
            path,
            body(ticket()),
            *self.start(port, *SIDECAR, "serve", "--config", config),
        )

    def sidecar_with_three_questions(self):
        """Each has an own answer and a gate that overrides it, as the one question of `sidecar` has."""
        queue = {"question": None, "questions": THREE_QUESTIONS, "gates": {"jev": dict.fromkeys(THREE_QUESTIONS, GATE)}}
        body = {"input": ticket(), "own_answers": {"queue": "other", "urgent": False, "severity": 1}, "key": "T-1"}
        return replace(self.sidecar("decide", f"{self.oracle_url}/three", queue=queue), body=json.dumps(body).encode())

    def oracle_requests(self):
        """By the oracle's own count, which includes this one."""
        with urlopen(f"{self.oracle_url}/count") as status:
            return int(status.read().splitlines()[2].split()[2])

    def litellm(self, environment):
        """Its pass-through route, which is the cheaper of its two."""
        passing = [{"path": "/oracle", "target": f"{self.oracle_url}/v1/systemone", "headers": {}}]
        settings = {"model_list": [], "general_settings": {"master_key": KEY, "pass_through_endpoints": passing}}
        (config := self.directory / "litellm.yaml").write_text(json.dumps(settings))
        port, quiet = (
            free_port(),
            {"LITELLM_TELEMETRY_DISABLED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"},
        )
        flags = ["--config", config, "--host", "127.0.0.1", "--port", port]
        started = self.start(port, Path(environment).absolute() / "bin" / "litellm", *flags, env=quiet, guarded=True)
        # Its first request takes longer than a round.
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        urlopen(Request(f"http://127.0.0.1:{port}/oracle", self.direct.body, headers), timeout=120).close()
        return Server("LiteLLM", port, "/oracle", self.direct.body, *started)

    def wrk(self, server, connections, seconds, body=None):
        """Requests made, CPU microseconds for each, and the p50 and p99 in milliseconds."""
        (self.directory / "body").write_bytes(body or server.body)
        (script := self.directory / "post.lua").write_text(WRK.format(body=self.directory / "body", key=KEY))
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "20s", "-s", script]
        before = server.cpu_s()
        output = subprocess.check_output(
            [need("wrk"), *flags, f"http://127.0.0.1:{server.port}{server.path}"], text=True
        )
        requests, errors, p50, p99 = map(float, output.partition("RESULT")[2].split())
        assert not errors, f"{server.name}: {output}"
        return requests, (server.cpu_s() - before) / requests * 1e6, p50 / 1000, p99 / 1000

    def start(self, port, *command, cores=UNDER_TEST, env=None, guarded=False):
        # The tests' loopback guard costs time, and these servers are given no other address.
        env = {**(env or {}), **({} if guarded else {"PYTHONPATH": str(Path(__file__).parents[2])})}
        started = time.monotonic()
        process = self.processes.spawn(*command, env=env, preexec_fn=lambda: os.sched_setaffinity(0, cores))
        wait_until(lambda: listens(port), 120, f"{command[0]} to listen")
        return process, time.monotonic() - started

    def _nginx(self, name, port, server, cores):
        (config := self.directory / f"{name}.conf").write_text(
            NGINX.format(directory=self.directory, name=name, server=server)
        )
        return self.start(port, need("nginx"), "-e", "stderr", "-c", config, cores=cores)
