"""Queue pairs connected by hand, with their details exchanged over TCP."""

import ipaddress
import struct

import pytest

from lab import faults
from lab.census import port_counter
from lab.product import PORT
from lab.running import PATIENT, failure, intact, start_ping, wait_for_connections

LISTEN = 'listen = ( { protocol = "tcp"; } );'
TCP = ("--via", "tcp", "-i", 0, *PATIENT)
REJECT = 3
BAD_HELLO, NOT_ALLOWED, TIMEOUT, BAD_GID = 1, 6, 25, 34


def offer(gid, qp=17):
    """Mode send from a RoCE v2 end, to any of the daemon's."""
    body = struct.pack(">BBHI QQI", 1, 0, 1, 64, 0, 0, 0)
    body += struct.pack(">BBBHB", 0, 0, 0, 0xFFFF, 0)
    packed = ipaddress.IPv6Address(gid).packed
    body += struct.pack(">BBH16s HHH BB II B", 3, 1, 1, packed, 0, 0xFFFF, 4096, 0, 0, qp, 5, 0)
    return b"RECH" + bytes([4, 1, 1, 8 + len(body)]) + body


def talk(client, server, data):
    """Sends and keeps the socket open. The process prints the answer once the daemon closes."""
    path = f"{client.scratch}/offer{hash(data)}"
    client.write(path, data)
    socket = f"TCP:{server.address}:{PORT},shut-none"
    return client.spawn(f"socat -t 50 - {socket} <{path} | od -An -v -tx1")


def refusal(process):
    answer = bytes.fromhex(process.wait().stdout)
    assert answer[:5] == b"RECH" + bytes([REJECT])
    return int.from_bytes(answer[8:10], "big")


def test_the_listener_is_off_by_default(daemon, server, echo):
    assert failure(echo(*TCP, "-c", 1, server.address, build="release"))[2] == "no-listener"


@pytest.mark.lab
def test_every_rc_mode_works_without_the_cm(start_daemon, server, echo):
    start_daemon(LISTEN)
    with faults.watch(server, faults.ROCE_CM) as cm, faults.watch(server, faults.ROCE_DATA) as data:
        for mode in ("send", "write", "read"):
            build = None if mode == "read" else "release"
            report = intact(echo(*TCP, "-c", 3, "-m", mode, server.address, build=build), 3)
            assert (report["via"], report["remote"]["transport"]) == ("tcp", "RoCE v2")
            assert report["local"]["gid"] == "::ffff:192.0.2.2"
        report = intact(echo(*TCP, "-c", 1, "-s", "1M", server.address6, build="release"), 1)
        assert (report["local"]["gid"], report["remote"]["gid"]) == ("2001:db8::2", server.address6)
    assert cm.hit == 0 < data.hit


@pytest.mark.lab
def test_one_address_reaches_every_rail_and_gid(start_daemon, server, client, echo):
    def run(*pins):
        return echo(*TCP, "-c", 2, *pins, server.address, build="release")

    with faults.second_rail(server, client) as (remote, local):
        daemon = start_daemon(LISTEN)
        both = ["-d", "rxe1", "--ib-port", 1, "--remote-device", "rxe1", "--remote-ib-port", 1]
        for pins in (both, ["-d", "rxe1"], ["--remote-device", "rxe1"]):
            before = port_counter(server, "rcvd_pkts", "rxe1")
            report = intact(run(*pins), 2)
            ends = [(report[end]["device"], report[end]["gid"]) for end in ("local", "remote")]
            assert ends == [("rxe1", f"::ffff:{local}"), ("rxe1", f"::ffff:{remote}")]
            assert port_counter(server, "rcvd_pkts", "rxe1") > before

        rxe0 = next(d for d in daemon.ctl("status")["devices"] if d["name"] == "rxe0")
        index = {gid["gid"]: gid["index"] for gid in rxe0["ports"][0]["gids"]}[server.address6]
        report = intact(run("--remote-device", "rxe0", "--remote-gid-index", index), 2)
        assert (report["local"]["gid"], report["remote"]["gid_index"]) == (client.address6, index)
        report = intact(run("-d", "rxe0", "--gid-index", report["local"]["gid_index"]), 2)
        assert report["remote"]["gid"] == server.address6

        assert failure(run("--gid-index", 99)) == (2, "device", "bad-gid")
        assert failure(run("--pkey", "0x8001")) == (2, "connect", "pkey-mismatch")
        reply = run("--remote-gid-index", 99)
        assert failure(reply)[::2] == (1, "bad-gid") and "--remote-" in reply.json["error"]["hint"]
        assert "rxe1/1" in run("--remote-device", "mlx5_9").json["error"]["message"]
        daemon.stop()


@pytest.mark.lab
def test_bad_handshakes_are_refused_while_a_good_one_is_served(start_daemon, server, client, echo):
    daemon = start_daemon(LISTEN + 'allow = [ "192.0.2.0/24" ];')
    baseline = daemon.census()
    good = offer(f"::ffff:{client.address}")
    silent, halfway = talk(client, server, b""), talk(client, server, good[:20])
    intact(echo(*TCP, "-c", 1, server.address, build="release"), 1)
    cases = [
        (b"GET / HT", BAD_HELLO),
        (offer(f"::ffff:{client.address}", qp=1), BAD_HELLO),
        (offer("::ffff:224.0.0.1"), BAD_GID),
        (offer(client.address6), NOT_ALLOWED),
    ]
    for data, reason in cases:
        assert refusal(talk(client, server, data)) == reason
    assert refusal(silent) == refusal(halfway) == TIMEOUT
    stranger = echo(*TCP, "-c", 1, server.address6, build="release")
    assert stranger.json["error"]["reason"] == "not-allowed"
    assert daemon.ctl("status")["accepted"] == 1
    daemon.wait_for_census(baseline)


@pytest.mark.lab
def test_the_connection_ends_with_its_socket(start_daemon, server, client):
    daemon = start_daemon(LISTEN)
    baseline = daemon.census()
    holder = talk(client, server, offer(f"::ffff:{client.address}"))
    wait_for_connections(daemon, 1)
    assert daemon.census().qp == baseline.qp + 1
    holder.kill()
    daemon.wait_for_census(baseline)

    ping = start_ping(client, "--via", "tcp", server.address)
    (connection,) = daemon.ctl("connections")["connections"]
    assert (connection["via"], connection["qp_state"]) == ("tcp", "RTS")
    assert daemon.ctl("disconnect", connection["id"])["ok"]
    ping.wait_for_output("[disconnected]")


def test_another_program_on_the_tcp_port(server, echo):
    other = server.spawn(["socat", "-d", "-d", f"TCP-LISTEN:{PORT},reuseaddr", "EXEC:yes"])
    other.wait_for_output("listening")
    assert failure(echo(*TCP, "-c", 1, server.address))[::2] == (1, "protocol")
