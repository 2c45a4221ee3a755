import pytest
from ship import Shipper


@pytest.fixture
def events(tmp_path):
    return tmp_path / "events.jsonl"


def append(events, text):
    with events.open("ab") as file:
        file.write(text)


def received(server):
    return b"".join(body for _, body in server.requests)


def test_whole_lines_are_sent_once_even_across_a_restart(server, events):
    shipper = Shipper(server.url, events)
    append(events, b"1\n2\ntorn")
    shipper.step()
    assert received(server) == b"1\n2\n"
    restarted = Shipper(server.url, events)
    append(events, b"3\n")
    restarted.step()
    assert received(server) == b"1\n2\ntorn\n3\n"


@pytest.mark.parametrize(("status", "resent"), [(401, b"1\n2\n"), (502, b"1\n2\n"), (400, b"2\n")])
def test_a_batch_is_sent_again_unless_the_fault_is_its_own(server, events, status, resent):
    shipper = Shipper(server.url, events)
    server.status = status
    append(events, b"1\n")
    shipper.step()
    server.status, server.requests = 200, []
    append(events, b"2\n")
    shipper.step()
    assert received(server) == resent


def test_a_long_outage_keeps_the_newest_events_within_the_cap(server, events):
    shipper = Shipper(server.url, events, max_bytes=100)
    server.status = 502
    for number in range(1000, 1100):
        append(events, b"%d\n" % number)
        shipper.step()
        assert events.stat().st_size <= 100
    server.status, server.requests = 200, []
    shipper.step()
    numbers = [int(line) for line in received(server).splitlines()]
    assert len(numbers) >= 9
    assert numbers == list(range(numbers[0], 1100))


def test_trimming_loses_nothing_while_the_collector_keeps_up(server, events):
    shipper = Shipper(server.url, events, max_bytes=20)
    lines = [b"%d\n" % number for number in range(40)]
    for line in lines:
        append(events, line)
        shipper.step()
    assert received(server) == b"".join(lines)
    assert events.stat().st_size <= 20
