"""The read mode: the daemon reads the client's buffer in chunks and writes it back."""

import contextlib

import pytest

from lab import faults
from lab.inject import Injector
from lab.running import PATIENT, intact

READ = ("-m", "read", "-i", 0)
KIB, MIB = 1 << 10, 1 << 20


def test_sizes_around_a_chunk(start_daemon, server, echo):
    shim = Injector(server)
    start_daemon(env=shim.env)
    intact(echo(*READ, *PATIENT, "-c", 3, server.address6 or server.address), 3)
    assert shim.posted == {"rdma_read": 3, "rdma_write_with_imm": 3}
    for size in (0, 1, 4097, 512 * KIB, 512 * KIB + 1):
        intact(echo(*READ, *PATIENT, "-c", 2, "-s", size, server.address, build="release"), 2)
    assert shim.posted["rdma_write"] == 2 and shim.posted["rdma_write_with_imm"] == 13


def test_256_mib_pass_through_4_mib(start_daemon, server, client):
    daemon = start_daemon('limits = { message = "256M"; };')
    program = f"{client.install('release')}/rdmaecho"
    once = [program, *READ, "-W", 600, "-c", 1, "--json"]
    ping = client.spawn([*once, "-s", "256M", server.address])
    registered, pinned = [], []
    while ping.running:
        registered.append(daemon.ctl("status")["memory"]["registered"])
        pinned.append(daemon.census().pinned_kib * KIB)
        with contextlib.suppress(TimeoutError):
            ping.wait(2)
    result = ping.wait()
    assert intact((result.status, result.json), 1)["size"] == 256 * MIB
    print(f"registered {max(registered)}, pinned {max(pinned)}")
    assert 0 < max(registered) <= 4 * MIB and 0 < max(pinned) <= 4 * MIB


@pytest.mark.lab
def test_no_more_reads_are_posted_than_the_client_allows(start_daemon, server, client):
    shim = Injector(server)
    daemon = start_daemon('limits = { message = "2M"; };', env=shim.env)
    program = f"{client.install('release')}/rdmaecho"
    poor = Injector(client, max_rd_atomic=1)
    command = [program, *READ, *PATIENT, "-c", 1, "-s", "2M", server.address]
    # With the responses held back no read completes, so all that are posted are outstanding.
    with faults.drop(server, faults.opcode("0x0d-0x10")) as held:
        ping = client.spawn(command, poor.env)
        client.wait_for(lambda: held.hit)
        assert shim.posted == {"rdma_read": 1}
        ping.kill()
    client.run(command, poor.env)
    assert shim.posted["rdma_read"] == 1 + 4
    assert daemon.ctl("status")["bytes"] == 2 * MIB
