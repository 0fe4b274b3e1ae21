"""Programs that know nothing of rdmaecho get their echo."""

from lab.product import PORT
from lab.running import start_ping, wait_for_more_replies


def verbs(client, *args):
    return client.run(["verbs-client", *args], check=False).json


def test_rdma_client_and_a_libfabric_client(daemon, server, client):
    assert "end 0" in client.run(["rdma_client", "-s", server.address, "-p", PORT]).stdout
    assert daemon.ctl("status")["echoes"] == 1
    assert client.run(["fabric-client", server.address]).stdout == "hello, world!\n"


def test_a_verbs_client_128_deep_with_and_without_immediates(daemon, server, client):
    for flags, opcode in (([], "recv"), (["--immediate"], "recv_with_imm")):
        report = verbs(client, "--depth", 128, "--count", 400, *flags, server.address)
        assert report["ok"] and report["received"] == report["opcodes"][opcode] == 400
        assert not report["accept_data"].strip("0")


def test_plain_sizes_and_an_oversized_message_that_ends_only_its_connection(daemon, server, client):
    bystander = start_ping(client, server.address)
    for size in (0, 1, 65536):
        assert verbs(client, "--size", size, "--count", 3, server.address)["ok"]
    assert verbs(client, "--private", "c0ffee" * 10, server.address)["ok"]
    report = verbs(client, "--size", 65537, server.address)
    assert (report["ok"], report["established"], report["received"]) == (False, 1, 0)
    wait_for_more_replies(bystander)
    assert "lost" not in bystander.stdout and "outage" not in bystander.stdout
