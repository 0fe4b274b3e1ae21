"""The test peers and the shim can fail, so it means something when they do not."""

import pytest

from lab.inject import Injector


@pytest.fixture
def naive(server):
    started = []

    def start(*args, env=None):
        started.append(server.spawn(["naive-echo", "--server", *args], env))
        started[-1].wait_for_output("listening")
        return started[-1]

    yield start
    print(*(process.stderr for process in started))


@pytest.fixture
def verbs(server, client):
    def run(*args):
        return client.run(["verbs-client", *args, server.address], check=False).json

    return run


def test_a_flipped_bit_is_caught(naive, verbs):
    naive("--flip")
    assert verbs("--count", 3)["corrupt"] == 3


@pytest.mark.parametrize("flag, established", [("--silent", 1), ("--no-answer", 0)])
def test_a_mute_server_times_out(naive, verbs, flag, established):
    naive(flag)
    report = verbs("--timeout", 2)
    assert (report["error"], report["established"]) == ("timeout", established)


def test_the_shim_makes_the_device_poor(server):
    shim = Injector(server, no_srq=True, max_qp_wr=8, max_cqe=64, max_rd_atomic=1)
    lines = server.run(["ibv_devinfo", "-v"], shim.env).stdout.splitlines()
    for wanted in ("max_srq: 0", "max_qp_wr: 8", "max_cqe: 64", "max_qp_rd_atom: 1"):
        assert wanted.split() in [line.split() for line in lines]
    result = server.run(["verbs-client", "--depth", 9, server.address], shim.env, check=False)
    assert "rdma_create_qp: Invalid argument" in result.stderr
