"""Stock rping clients, against a listener with protocol = "rping"."""

import re
import signal

from lab import wait_for
from lab.running import wait_for_connections

LISTEN = 'listen = ( { protocol = "rping"; } );'
LARGEST = 65535


def rping(address, *args):
    """-V checks the bytes, and -v prints a line for each ping that passed."""
    return ["stdbuf", "-oL", "rping", "-c", "-V", "-v", "-a", address, *args]


def pings(output):
    return output.count("ping data: ")


def test_its_smallest_and_largest_sizes(start_daemon, server, client):
    daemon = start_daemon(LISTEN)
    complaint = client.run(rping(server.address, "-C", 1, "-S", LARGEST + 1), check=False).stderr
    smallest = int(re.search(r"valid range is (\d+)", complaint)[1])
    for size, address in ((smallest, server.address), (LARGEST, server.address6 or server.address)):
        assert pings(client.run(rping(address, "-C", 3, "-S", size)).stdout) == 3
    status = daemon.ctl("status")
    assert (status["echoes"], status["bytes"]) == (6, 3 * (smallest + LARGEST))


def test_32_at_once_and_a_killed_one_disturbs_nobody(start_daemon, server, client):
    def echoes():
        return {c["id"]: c["echoes"] for c in daemon.ctl("connections")["connections"]}

    daemon = start_daemon(LISTEN)
    crowd = []
    # Each is held once it has pinged, so that the running ones do not starve those still starting.
    for _ in range(32):
        crowd.append(client.spawn(rping(server.address)))
        crowd[-1].wait_for_output("ping data")
        crowd[-1].signal(signal.SIGSTOP)
    assert len(echoes()) == 32
    for process in crowd:
        process.signal(signal.SIGCONT)
    crowd.pop().kill()
    wait_for_connections(daemon, 31)
    before = echoes()
    wait_for(lambda: all(n > before[id] + 1 for id, n in echoes().items()), "all to go on")
    assert echoes().keys() == before.keys()
    for process in crowd:
        process.signal(signal.SIGSTOP)
    assert all(process.running and not process.stderr for process in crowd)


def test_the_allow_list_covers_it(start_daemon, server, client):
    daemon = start_daemon(LISTEN + 'allow = [ "203.0.113.0/24" ];')
    result = client.run(rping(server.address, "-C", 1), check=False)
    assert "REJECTED" in result.stderr and not pings(result.stdout)
    assert daemon.ctl("status")["rejects"] == {"not-allowed": 1}


def test_rdmaecho_is_told_that_the_port_is_for_rping(start_daemon, server, echo):
    start_daemon(LISTEN)
    status, report = echo("-c", 1, "-p", 7174, server.address, build="release")
    assert status == 1 and "is for rping" in report["error"]["message"]
