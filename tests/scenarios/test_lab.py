"""The lab itself: each fault is shown to reach RoCE traffic, with rdma-core's own programs."""

import contextlib
import signal

import pytest

from lab import LabError, RealHost, faults, wait_for
from lab.census import census, port_counter, wait_for_census, wait_for_listener

pytestmark = pytest.mark.lab
RPING_PORT = 7174


@contextlib.contextmanager
def rping(server, client, *options, address=None):
    """Yields a running rping client."""
    common = ["-a", address or server.address, "-V", *options]
    with server.spawn(["rping", "-s", *common]):
        wait_for_listener(server, RPING_PORT)
        with client.spawn(["stdbuf", "-oL", "rping", "-c", "-v", *common]) as process:
            yield process


def pings(server, client, count=3, size=64, address=None):
    with rping(server, client, "-C", count, "-S", size, address=address) as process:
        return process.wait(20).stdout.count("ping data")


def test_the_agent_runs_commands_on_a_real_host():
    with contextlib.closing(RealHost("local=192.0.2.1")) as host:
        host.write(f"{host.scratch}/a/b", "text")
        result = host.run(f"cat {host.scratch}/a/b -; echo $X >&2; exit 3", {"X": "x"}, "!", check=False)
        assert (result.status, result.stdout, result.stderr) == (3, "text!", "x\n")
        sleeper = host.spawn("echo up; exec sleep 60")
        sleeper.wait_for_output("up")
        with pytest.raises(TimeoutError):
            sleeper.wait(0.01)
        assert sleeper.stop().status == -signal.SIGTERM
        with pytest.raises(FileNotFoundError):
            host.run(["no-such-program"])


@pytest.mark.parametrize("family", ["address", "address6"])
def test_traffic_crosses_the_link(server, client, family):
    with faults.watch(server, faults.ROCE_CM) as cm, faults.watch(server, faults.ROCE_DATA) as data:
        assert pings(server, client, size=20000, address=getattr(server, family)) == 3
    assert cm.hit >= 2
    assert data.hit >= 15


def test_loss_makes_the_sender_retry(server, client):
    with faults.drop(client, faults.opcode(0x07), every=10) as loss:
        retries = port_counter(client, "out_of_seq_request")
        assert pings(server, client, size=30000) == 3
    assert loss.hit == loss.seen // 10 > 0
    assert port_counter(client, "out_of_seq_request") > retries


def test_random_loss_takes_a_share(server, client):
    with faults.drop(server, "icmp type echo-request", percent=50) as loss:
        client.run(["ping", "-q", "-c", 60, "-i", 0.005, "-W", 0.2, server.address])
    assert 0 < loss.hit < loss.seen == 60


def test_filtered_roce_leaves_ip_alone(server, client):
    with faults.drop(server, source=client) as wall, rping(server, client) as process:
        wait_for(lambda: wall.hit)
        client.run(["ping", "-c", 1, server.address])
        assert "ping data" not in process.stdout


def test_a_black_hole_takes_only_large_packets(server, client):
    with faults.drop(server, larger_than=1500) as hole:
        assert pings(server, client, size=1000) == 3
        assert hole.hit == 0
        with rping(server, client, "-S", 4000) as process:
            wait_for(lambda: hole.hit)
            assert "ping data" not in process.stdout


def test_delay_holds_roce_packets(server, client):
    with faults.delay(client, 20) as delay:
        assert pings(server, client) == 3
    assert delay.hit >= 12


def test_reordering_is_seen_by_the_device(server, client):
    before = port_counter(client, "out_of_seq_request")
    with faults.reorder(server), rping(server, client, "-S", 30000):
        wait_for(lambda: port_counter(client, "out_of_seq_request") > before)


def test_a_small_mtu_makes_small_packets(server, client):
    with faults.mtu(server, 1500), faults.mtu(client, 1500):
        with faults.drop(server, larger_than=1500) as large:
            assert pings(server, client, size=8000) == 3
    assert large.hit == 0


@pytest.mark.parametrize(
    "fault", [faults.link_down, faults.interface_down, faults.address_removed, faults.device_removed]
)
def test_the_path_goes_and_comes_back(server, client, fault):
    with fault(client):
        result = client.run(["verbs-client", "--timeout", 2, server.address], check=False)
    assert result.status != 0 and "stage established" not in result.stderr
    assert pings(server, client) == 3
    assert pings(server, client, address=server.address6) == 3


def test_no_arp(server, client):
    with faults.no_arp(server, client) as arp:
        report = client.run(["verbs-client", server.address], check=False).json
    assert arp.hit > 0 and "ADDR_ERROR" in report["error"]


def test_the_second_rail_is_a_link_of_its_own(server, client):
    with faults.second_rail(server, client) as (address, _), faults.link_down(server):
        assert pings(server, client, address=address) == 3
        assert port_counter(server, "rcvd_pkts", "rxe1") > 0


def test_the_census_counts_a_connection(server, client):
    before = census(server)
    with rping(server, client) as process:
        process.wait_for_output("ping data")
        during = census(client, process.pid)
        assert census(server).qp == before.qp + 1
        assert during.mr > 0 and during.descriptors > 3 and during.rss_kib > 0
    wait_for_census(server, None, before)


def test_a_paused_guest_answers_nothing(server, client):
    ping = ["ping", "-c", 1, "-W", 0.3, server.address]
    with server.paused():
        assert client.run(ping, check=False).status == 1
    wait_for(lambda: client.run(ping, check=False).status == 0)


def test_three_guests_with_one_powered_off(boot_lab):
    first, second, third = boot_lab(3, cpus=1, memory_mib=512, build=None)
    assert pings(first, third) == 3
    first.power_off()
    with pytest.raises(LabError):
        first.run(["true"])
    assert pings(second, third) == 3
