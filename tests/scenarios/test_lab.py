"""The lab itself, with rdma-core's own programs: what other scenarios take on trust."""

import contextlib
import signal

import pytest

from lab import RealHost, faults
from lab.census import census, wait_for_census, wait_for_listener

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


def test_the_census_counts_a_connection(server, client):
    before = census(server)
    with rping(server, client) as process:
        process.wait_for_output("ping data")
        during = census(client, process.pid)
        assert census(server).qp == before.qp + 1
        assert during.mr > 0 and during.descriptors > 3 and during.rss_kib > 0
    wait_for_census(server, None, before)
