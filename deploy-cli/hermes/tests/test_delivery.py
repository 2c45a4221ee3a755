"""The spool and the courier, with what they send read by OpenTelemetry's own decoder."""

import errno
import gzip
import os
import shutil

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from plugin.courier import Courier
from plugin.scope import NOWHERE
from plugin.spans import Tracer
from plugin.spool import Limits, Spool


class Bot:
    def __init__(self, folder, url, limits=None):
        self.tracer = Tracer("qa")
        self.tracer.spool = self.spool = Spool(folder, limits)
        self.deliver = Courier(self.spool, url, "token").deliver

    def begin(self, name, text="private words"):
        span = self.tracer.span(NOWHERE, name, {"count": 300, "reasons": ["stop"], "unset": None})
        span.texts["said"] = text
        self.tracer.open(span)
        return span

    def work(self, name, text="private words"):
        self.tracer.close(self.begin(name, text))

    def die(self):
        os.close(self.spool.sign_of_life)


@pytest.fixture
def start(tmp_path, server):
    return lambda limits=None: Bot(tmp_path, server.url, limits)


def spans_in(body):
    request = ExportTraceServiceRequest.FromString(gzip.decompress(body))
    return [each.scope_spans[0].spans[0] for each in request.resource_spans]


def received(server):
    requests, server.requests = server.requests, []
    return [span for _, body in requests for span in spans_in(body)]


def attributes(span):
    return {each.key: each.value for each in span.attributes}


def kept(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [
        gzip.decompress(it.read_bytes()) if it.suffix == ".gz" else it.read_bytes() for it in files
    ]


def test_a_quick_span_is_sent_once_and_leaves_nothing_behind(start, server, tmp_path):
    bot = start()
    bot.work("quick", "é\ud83d" * 100_000)
    assert bot.deliver() and bot.deliver()
    assert server.requests[0][0]["Authorization"] == "Bearer token"
    [span] = received(server)
    values = attributes(span)
    assert values.keys() == {"count", "reasons", "said"}
    assert (values["count"].int_value, values["said"].string_value) == (300, "é?" * 100_000)
    assert values["reasons"].array_value.values[0].string_value == "stop"
    assert span.end_time_unix_nano >= span.start_time_unix_nano > 0
    assert kept(tmp_path) == []


def test_open_work_is_sent_and_its_text_is_then_gone_from_the_bot(start, server, tmp_path):
    bot = start()
    bot.begin("slow")
    bot.deliver()
    [span] = received(server)
    assert (span.end_time_unix_nano, attributes(span)["said"].string_value) == (0, "private words")
    assert not any(b"private" in file for file in kept(tmp_path))


def test_the_next_process_ends_only_what_a_dead_one_left_open(start, server):
    dead, alive = start(), start()
    dead.begin("abandoned")
    alive.begin("running")
    dead.deliver()
    opened, _ = received(server)
    dead.die()
    (dead.spool.own / "torn").write_text('{"resou')

    start().deliver()

    [span] = received(server)
    assert (span.span_id, span.status.code) == (opened.span_id, 2)
    assert attributes(span)["error.type"].string_value == "interrupted"
    assert span.end_time_unix_nano >= span.start_time_unix_nano
    assert "said" not in attributes(span)


@pytest.mark.parametrize("status", [301, 401, 404, 503])
def test_spans_wait_out_an_outage_and_a_restart(start, server, status):
    bot = start()
    server.status = status
    bot.work("first")
    assert not bot.deliver()
    bot.work("second")
    bot.die()
    server.status, server.requests = 200, []
    assert start().deliver()
    assert [span.name for span in received(server)] == ["first", "second"]


def test_a_span_that_is_refused_for_good_costs_no_other(start, server, tmp_path):
    taken = []

    def status(body):
        names = [span.name for span in spans_in(body)]
        taken.extend([] if "bad" in names else names)
        return 400 if "bad" in names else 200

    server.status, server.answer_headers = status, {"Content-Type": "application/x-protobuf"}
    bot = start()
    for name in ("first", "bad", "last"):
        bot.work(name)
    assert bot.deliver()
    assert (taken, kept(tmp_path)) == (["first", "last"], [])


def test_a_full_spool_gives_up_text_before_spans_and_says_so(start, server, caplog):
    bot = start(Limits(bytes_with_text=2500, spans=6))
    for number in range(10):
        bot.work(str(number), os.urandom(1000).hex())
        bot.spool.measure()
    bot.deliver()
    spans = received(server)
    assert [span.name for span in spans] == list("012345")
    assert "said" in attributes(spans[0])
    assert (spans[-1].dropped_attributes_count, "said" in attributes(spans[-1])) == (1, False)
    assert "dropped 1 more" in caplog.text


def test_a_backlog_leaves_in_requests_that_the_collector_takes(start, server):
    bot = start()
    for number in range(5):
        bot.work(str(number), "x" * (3 << 20))
    bot.deliver()
    assert [len(spans_in(body)) for _, body in server.requests] == [2, 2, 1]


def test_a_bot_that_deletes_its_spool_is_still_traced(start, server, tmp_path):
    bot = start()
    span = bot.begin("tidying")
    shutil.rmtree(tmp_path)
    bot.tracer.close(span)
    assert bot.deliver()
    assert [span.name for span in received(server)] == ["tidying"]


def test_a_span_that_a_proxy_refuses_is_kept_and_blocks_no_other(start, server, tmp_path):
    server.status = lambda body: 413 if len(body) > 2000 else 200
    bot = start()
    bot.work("large", os.urandom(4000).hex())
    bot.work("small")
    bot.deliver()
    assert len(kept(tmp_path)) == 1
    server.status, server.requests = 200, []
    start().deliver()
    assert [span.name for span in received(server)] == ["large"]


def test_spans_for_loopback_never_go_to_a_proxy(start, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    bot = start()
    bot.work("quick")
    bot.deliver()
    assert server.paths == ["/v1/traces"]


def test_a_bot_that_starts_on_a_full_disk_delivers_and_recovers(start, server, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    dead = start()
    dead.work("waiting")
    dead.begin("abandoned")
    dead.die()
    (dead.spool.own.parent / "stray").touch()
    with monkeypatch.context() as full:
        full.setattr(Spool, "write", no_room)
        bot = start()
        with pytest.raises(OSError):
            bot.deliver()
    assert [span.name for span in received(server)] == ["waiting", "abandoned"]
    bot.work("later")
    assert bot.deliver()
    assert [span.name for span in received(server)] == ["abandoned", "later"]
