"""Real sidecar processes around one scripted oracle, and what can be seen of them from outside."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.golden.serving import script

ROOT = Path(__file__).resolve().parents[3]
PATIENCE_S = 120


class Oracle(BaseHTTPRequestHandler):
    """Every oracle at once: the first part of the path is its name."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = self.path.split("/")[1].partition("?")[0]
        request = {"line": f"{self.command} {self.path}", "headers": _lower(self.headers), "body": body.decode()}
        if name == "probed":
            status, reply = 200, '{"data": []}' if self.command == "GET" else script.probe_reply(body)
            self.server.probes.append(request)
        else:
            status, reply = self.server.case.reply_of(name)
            self.server.requests.append(request)
        self.send_response(status)
        for header in {**script.VENDOR_HEADERS, "Content-Length": len(reply.encode()), "Connection": "close"}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Sidecar:
    def __init__(self, stack, directory, config, variables):
        self.directory = directory
        directory.mkdir()
        for name, text in {"sidecar.toml": config, **script.FILES}.items():
            (directory / name).write_text(text)
        (directory / "judge").chmod(0o755)
        with (directory / "output").open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.process = subprocess.Popen(**_command(directory, variables, "serve"), **streams)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

    def port(self):
        output = (self.directory / "output").read_text()
        assert self.process.poll() is None, output
        found = re.search(r"listening on http://127\.0\.0\.1:(\d+)\s", output)
        return found and int(found[1])

    def send(self, line, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", _wait(self.port), timeout=PATIENCE_S)) as connection:
            connection.request(*line.split(), body, headers or {})
            reply = connection.getresponse()
            return {"status": reply.status, "headers": _lower(reply.headers), "body": reply.read().decode()}

    def get(self, path):
        return self.send(f"GET {path}")["body"]

    def wait_for_record(self, text):
        segments = self.directory / "consults"
        _wait(lambda: any(text.encode() in path.read_bytes() for path in segments.rglob("*") if path.is_file()))


def perform(directory):
    """Send each case of the script in turn. Gives all that was seen, as it was seen."""
    with ExitStack() as stack:
        oracle = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Oracle))
        oracle.probes = []
        threading.Thread(target=oracle.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(oracle.shutdown)
        hung, down = stack.enter_context(socket.create_server(("127.0.0.1", 0))), stack.enter_context(socket.socket())
        down.bind(("127.0.0.1", 0))
        places = {"ORACLE": oracle.socket, "HUNG": hung, "DOWN": down}
        variables = {name: f"http://127.0.0.1:{place.getsockname()[1]}" for name, place in places.items()}
        sidecars = {
            name: Sidecar(stack, directory / name, config, {**variables, **script.VARIABLES, **more})
            for name, (config, more) in script.SIDECARS.items()
        }
        for sidecar in sidecars.values():
            _wait(sidecar.port)
        sidecars["main"].wait_for_record("probed")

        cases = {case.name: _play(case, sidecars[case.on], oracle) for case in script.CASES}
        metrics = {name: sidecars[name].get("/metrics") for name in ("main", "killed")}
        openapi = json.loads(sidecars["main"].get("/openapi.json"))
        for sidecar in sidecars.values():
            sidecar.process.terminate()
        assert [sidecar.process.wait(PATIENCE_S) for sidecar in sidecars.values()] == [0] * len(sidecars)

    reading = _command(directory, {}, "log", "--json", *(f"{name}/consults" for name in sidecars))
    log = subprocess.run(**reading, stdout=subprocess.PIPE, timeout=PATIENCE_S, check=True).stdout.decode()
    probes = [request for request in oracle.probes if request["line"].startswith("POST")]
    return {"cases": cases, "probes": probes, "metrics": metrics, "openapi": openapi, "log": log}


def _play(case, sidecar, oracle):
    oracle.case, oracle.requests = case, []
    reply = sidecar.send(case.line, case.sent, {"Content-Type": "application/json", **case.headers})
    if reply["headers"].get("sidecar-reason") == "shadow":
        sidecar.wait_for_record(reply["headers"]["sidecar-consult-id"])
    requests = sorted(oracle.requests, key=lambda request: request["line"])
    if (noted := sidecar.directory / "judged").exists():
        line, _, body = noted.read_text().partition("\n")
        requests.append({"line": line, "headers": {}, "body": body})
        noted.unlink()
    return {"reply": reply, "requests": requests}


def _command(directory, variables, *arguments):
    """This checkout's code, with no key, proxy or switch from the environment of the tests."""
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ}
    environment = {**kept, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", **variables}
    return {"args": [sys.executable, "-m", "sidecar", *arguments], "cwd": directory, "env": environment}


def _lower(headers):
    return {name.lower(): ", ".join(headers.get_all(name)) for name in sorted(headers, key=str.lower)}


def _wait(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting for the sidecar"
        time.sleep(0.02)
    return result
