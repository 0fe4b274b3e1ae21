"""Clients of the control socket that misbehave, or that may only look."""

import json

import pytest

from lab.survival import NOBODY, config
from lab.traffic import Traffic

pytestmark = pytest.mark.lab

PRELUDE = """
import socket, sys, time
def connect():
    control = socket.socket(socket.AF_UNIX)
    control.connect(sys.argv[1])
    return control
"""
SILENT = """
crowd = [connect() for _ in range(100)]
print("connected", flush=True)
assert not any(control.recv(1) for control in crowd)
"""
# Each ends only when the daemon hangs up.
SLOW = """
control = connect()
try:
    while True:
        control.send(b" ")
        time.sleep(0.5)
except ConnectionError:
    pass
"""
NEVER_READS = """
control = connect()
try:
    while True:
        control.sendall(b"status\\n" * 1000)
except ConnectionError:
    pass
"""
GIGABYTE = """
control = connect()
try:
    for _ in range(1024):
        control.sendall(b"x" * 2**20)
except ConnectionError:
    print(control.makefile().readline())
"""
VANISHES = """
for line in [b"", b"stat", b"status\\n", b"connections\\n"] * 10:
    with connect() as control:
        control.sendall(line)
"""


def spawn(daemon, script):
    return daemon.host.spawn(["python3", "-ISc", PRELUDE + script, daemon.control])


def test_silent_slow_deaf_and_endless_clients(start_subject, server, client):
    subject = start_subject(build="release")
    bystanders = Traffic(client, server.address, ["send", "ud", "tcp"])
    resident = subject.daemon.census().rss_kib
    silent = spawn(subject.daemon, SILENT)
    silent.wait_for_output("connected")
    assert subject.daemon.health() == 0

    others = [spawn(subject.daemon, script) for script in (SLOW, NEVER_READS, VANISHES)]
    answer = spawn(subject.daemon, GIGABYTE).wait().check().json
    assert "a request is at most" in answer["error"]["message"]
    bystanders.wait_for_echoes()
    assert subject.daemon.census().rss_kib - resident < 4096
    for abuser in (silent, *others):
        abuser.wait().check()
    bystanders.stop_unharmed()
    subject.assert_survived(["send"])


def test_each_bad_line_gets_an_answer(subject, server):
    spawn(subject.daemon, VANISHES).wait().check()
    lines = [b"", b"\0", b'\xff\x1b[2J"', b"disconnect", b"disconnect -1", b"drain now"]
    socat = ["socat", "-t", 30, "-", f"UNIX-CONNECT:{subject.daemon.control}"]
    output = server.run(socat, stdin=b"\n".join([*lines, b" Health \r\n"])).stdout
    *refusals, last = map(json.loads, output.splitlines())
    assert [answer["error"]["code"] for answer in refusals] == ["usage"] * len(lines)
    assert last["health"] == "healthy"
    subject.assert_survived(["send"])


def test_the_group_may_look_and_only_root_and_the_owner_may_change(start_daemon, server):
    owner = ["setpriv", "--reuid=daemon", "--regid=daemon", "--groups=adm"]
    member = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--groups=adm"]
    settings = config('control = { group = "adm"; };')
    daemon = start_daemon(settings, prefix=owner, control="/tmp/owned/control.sock")

    def ctl(user, *words):
        program = f"{server.install('release')}/rdmaechoctl"
        return server.run([*user, program, "--control", daemon.control, *words], check=False)

    for words in (["health"], ["status"], ["connections"], ["peers"]):
        assert ctl(member, *words).status == 0
    for words in (["drain"], ["resume"], ["reload"], ["disconnect", 1]):
        result = ctl(member, *words)
        assert result.status and "needs root" in result.stderr
    assert daemon.health() == 0
    stranger = ctl(NOBODY, "health")
    assert stranger.status == 2 and "ermission" in stranger.stdout + stranger.stderr
    assert ctl(owner, "drain").status == 0 and daemon.health() == 2
    assert ctl([], "resume").status == 0 and daemon.health() == 0
