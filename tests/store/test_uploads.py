"""Uploads to a store that refuses some segments, or all, and downloads from one."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from sidecar.core.errors import BadInput
from sidecar.store import segments, upkeep
from sidecar.store.archive import Archive
from sidecar.store.inventory import Inventory
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.s3 import aws_settings

ADDRESS = "s3://logs/app"


class Bucket(BaseHTTPRequestHandler):
    """It never replaces an object, as GCS does not without the right to delete. Objects go by their file names."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_PUT(self):
        content, name = self.rfile.read(int(self.headers["Content-Length"])), self.name()
        self.server.puts.append(name)
        if self.server.refuses_all or name in self.server.objects:
            return self.refuse()
        self.server.objects[name] = content
        return self.reply(200, b"")

    def do_GET(self):
        if "list-type" in self.path:
            entry = (
                "<Contents><Key>app/{}</Key><LastModified>2026-01-01T00:00:00Z</LastModified><Size>1</Size></Contents>"
            )
            listed = "".join(map(entry.format, sorted(self.server.objects)))
            return self.reply(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())
        self.server.on_download()
        content = self.server.objects.get(self.name())
        return self.reply(200, content) if content and self.server.is_readable else self.refuse()

    def name(self):
        return unquote(urlsplit(self.path).path).rpartition("/")[2]

    def refuse(self):
        self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.puts, server.refuses_all, server.is_readable = {}, [], False, True
        server.on_download = lambda: None
        aws = aws_settings(tmp_path) | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        for name, value in aws.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class Uploader:
    """An archive's rounds, on a clock that its pauses move."""

    def __init__(self, directory, count):
        directory.mkdir()
        for number in range(count):
            line = consult_line(f"c{number}", NEW_YEAR_2026 + number, "a", "b", 0.5)
            (directory / segments.new_name(NEW_YEAR_2026 + number)).write_bytes(line)
        upkeep.seal_finished(directory, time.time())
        self.sealed, self.now, self.inventory = segments.find(directory), 0, Inventory(directory)
        self.archive = Archive(ADDRESS, self.inventory, lambda path: None, clock=lambda: self.now)

    def pass_seconds(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now += self.archive.upload_backlog()

    def backlog(self):
        return [self.inventory.directory / name for name in self.inventory.contents().unarchived]


@pytest.mark.parametrize("places", [[0], [3], [0, 1, 2], [0, 6]])
def test_refused_segments_hold_up_no_other_and_never_expire(places, bucket, tmp_path):
    log = Uploader(tmp_path / "log", 7)
    refused = [log.sealed[place] for place in places]
    bucket.objects |= {path.name: b"something else" for path in refused}
    log.pass_seconds(3)
    assert log.backlog() == refused
    upkeep.delete_old(log.inventory, time.time() + 60, must_be_archived=True)
    assert segments.find(tmp_path / "log") == refused
    assert all(bucket.puts.count(path.name) == 1 for path in log.sealed if path not in refused)


def test_a_refused_segment_is_tried_ever_more_rarely_but_goes_up_in_the_end(bucket, tmp_path):
    log = Uploader(tmp_path / "log", 2)
    bucket.objects[name := log.sealed[0].name] = b"something else"
    log.pass_seconds(3600)
    assert 5 < bucket.puts.count(name) == log.archive.failures < 15
    del bucket.objects[name]
    log.pass_seconds(15 * 60)
    assert (log.backlog(), bucket.objects[name]) == ([], log.sealed[0].read_bytes())


@pytest.mark.parametrize("is_readable", [True, False])
def test_a_segment_that_is_there_already_is_archived_only_if_that_can_be_seen(is_readable, bucket, tmp_path):
    log = Uploader(tmp_path / "log", 2)
    bucket.objects[log.sealed[0].name], bucket.is_readable = log.sealed[0].read_bytes(), is_readable
    log.pass_seconds(1)
    assert log.backlog() == ([] if is_readable else log.sealed[:1])


def test_a_store_that_refuses_everything_is_not_sent_the_whole_backlog_and_gets_it_when_mended(bucket, tmp_path):
    log, bucket.refuses_all = Uploader(tmp_path / "log", 40), True
    log.pass_seconds(30)
    assert len(bucket.puts) <= 8
    bucket.refuses_all = False
    log.pass_seconds(30)
    assert log.backlog() == []


def test_an_archive_is_downloaded_several_segments_at_a_time(bucket):
    bucket.objects |= {f"{number}.jsonl": b"%d" % number for number in range(4)}
    bucket.on_download = threading.Barrier(4, timeout=20).wait
    with segments.gathered([ADDRESS]) as paths:
        assert [path.read_bytes() for path in paths] == [b"0", b"1", b"2", b"3"]


def test_a_segment_that_cannot_be_downloaded_is_an_error(bucket):
    bucket.objects, bucket.is_readable = {"0.jsonl": b"0"}, False
    with pytest.raises(BadInput, match="AccessDenied"), segments.gathered([ADDRESS]):
        pass
