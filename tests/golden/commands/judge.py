"""The synthetic tickets behind `fixtures/v2`, and the oracle that answered them. A ticket's number decides all."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OPTIONS = ("billing", "access", "bug", "other")


def ticket(n):
    """Its truth, the own answer, the oracle's answer and its score. From 1,000 on, the oracle is sure and wrong."""
    truth, wrong, also_wrong = (OPTIONS[(n + n // 10 + step) % 4] for step in range(3))
    high, low = round(0.8 + n % 19 / 100, 2), round(0.5 + n % 7 / 100, 2)
    if n >= 1000:
        return truth, truth, wrong, high
    if n % 10 == 8:
        return truth, truth, wrong, low
    if n % 20 == 9:
        return truth, wrong, also_wrong, low
    return truth, wrong if n % 10 < 5 else truth, truth, high


class _Judge(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        n = int(re.search(r"ticket (\d+)", json.dumps(request["state"]))[1])
        _, own, said, score = ticket(n)
        said = own if request["model"] == "synthetic-2.0" and n % 3 == 0 else said
        answers = {}
        for id, question in request["questions"].items():
            offered = sorted(question["criteria"])
            choice, rest = said if said in offered else offered[0], round((1 - score) / (len(offered) - 1), 4)
            shares = {option: score if option == choice else rest for option in offered}
            answers[id] = {"type": "choice", "choice": choice, "confidence": score, "probabilities": shares}
        usage = {"input_tokens": 40, "output_tokens": 2}
        body = json.dumps({"model": request["model"], "answers": answers, "usage": usage}).encode()
        self.send_response(503 if n == 999 else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Judge) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
