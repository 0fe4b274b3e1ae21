"""The test peers and the shim, against each other: tools that other scenarios rely on."""

import signal

import pytest

from lab import wait_for
from lab.inject import Injector

STAGES = ["resolved", "requested", "established", "sent", "traffic", "done", "disconnecting"]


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


@pytest.mark.parametrize("flags, opcode", [([], "recv"), (["--immediate"], "recv_with_imm")])
def test_128_deep(naive, verbs, flags, opcode):
    naive("--depth", 128, "--size", 64)
    report = verbs("--depth", 128, "--count", 300, *flags)
    assert report["ok"] and report["received"] == report["opcodes"][opcode] == 300


@pytest.mark.parametrize("size", [0, 1, 65536])
def test_sizes(naive, verbs, size):
    naive()
    assert verbs("--size", size, "--count", 3)["ok"]


def test_128_connect_after_the_barrier(naive, server, client):
    listener = naive("--depth", 1, "--size", 64)
    crowd = client.spawn(["verbs-client", "--connections", 128, "--barrier", server.address])
    crowd.wait_for_output("stage resolved")
    assert "request" not in listener.stdout
    report = crowd.stop(signal.SIGUSR1).json
    assert report["ok"] and report["established"] == report["received"] == 128


def test_private_data_goes_both_ways(naive, verbs):
    listener = naive("--accept", "c0ffee")
    report = verbs("--private", "ab" + "00" * 8, "--ring", 64, "--ring-addr-at", 1, "--first", "0102")
    assert report["accept_data"].startswith("c0ffee00") and report["first_reply"] == "0102"
    assert '"ab' in listener.stdout and "ab" + "00" * 8 not in listener.stdout


def test_a_reject_is_reported(naive, verbs):
    naive("--reject", "dead")
    report = verbs()
    assert report["error"] == "rejected" and report["reject_data"].startswith("dead00")


def test_a_flipped_bit_is_caught(naive, verbs):
    naive("--flip")
    assert verbs("--count", 3)["corrupt"] == 3


@pytest.mark.parametrize("flag, established", [("--silent", 1), ("--no-answer", 0)])
def test_a_mute_server_times_out(naive, verbs, flag, established):
    naive(flag)
    report = verbs("--timeout", 2)
    assert (report["error"], report["established"]) == ("timeout", established)


def test_a_client_that_never_receives(naive, verbs):
    naive()
    report = verbs("--no-receives", "--count", 4)
    assert (report["sent"], report["received"]) == (4, 0)


def test_a_client_stops_or_exits_at_each_stage(naive, server, client):
    naive("--size", 64)
    for stage in STAGES:
        result = client.run(["verbs-client", "--exit-at", stage, server.address])
        assert result.stderr.endswith(f"stage {stage}\n") and not result.stdout
    frozen = client.spawn(["verbs-client", "--stop-at", "sent", server.address])
    wait_for(lambda: "(stopped)" in client.read(f"/proc/{frozen.pid}/status"))
    assert frozen.stop(signal.SIGCONT).json["ok"]


def test_an_idle_client_ends_when_disconnected(naive, server, client):
    listener = naive()
    idle = client.spawn(["verbs-client", "--hold", 600, server.address])
    idle.wait_for_output("stage done")
    listener.kill()
    assert idle.wait().json["disconnected"] == 1


def test_the_other_clients(naive, server, client):
    naive()
    assert client.run(["fabric-client", server.address]).stdout == "hello, world!\n"
    report = client.run(["naive-echo", "--depth", 16, "--count", 100, server.address]).json
    assert report["received"] == 100


def test_the_shim_flips_and_counts(naive, verbs, server):
    shim = Injector(server)
    naive(env=shim.env)
    shim.flip(2)
    assert verbs("--count", 5)["corrupt"] == shim.state.flips == 2
    assert shim.posted == {"send": 5} and shim.state.signalled == 5


def test_the_shim_fails_a_call_of_a_running_program(naive, verbs, server):
    shim = Injector(server)
    listener = naive(env=shim.env)
    assert verbs()["ok"] and shim.state.calls > 10 and shim.failed is None
    shim.fail(2, only="ibv_post_send")
    assert verbs("--count", 3)["received"] == 1
    assert shim.failed == "ibv_post_send" and "ibv_post_send" in listener.wait().stderr


def test_the_shim_fails_each_call_in_turn(server):
    shim = Injector(server)
    failed = []
    for nth in range(1, 6):
        shim.fail(nth)
        result = server.run(["naive-echo", "--server"], shim.env, check=False)
        assert f"{shim.failed}: Cannot allocate memory" in result.stderr
        failed.append(shim.failed)
    assert failed[0] == "calloc" and failed[-1] == "rdma_listen"


def test_the_shim_makes_the_device_poor(server):
    shim = Injector(server, no_srq=True, max_qp_wr=8, max_cqe=64, max_rd_atomic=1)
    lines = server.run(["ibv_devinfo", "-v"], shim.env).stdout.splitlines()
    for wanted in ("max_srq: 0", "max_qp_wr: 8", "max_cqe: 64", "max_qp_rd_atom: 1"):
        assert wanted.split() in [line.split() for line in lines]
    result = server.run(["verbs-client", "--depth", 9, server.address], shim.env, check=False)
    assert "rdma_create_qp: Invalid argument" in result.stderr
