"""Hosts with real devices: this machine, or one that ssh reaches and that has python3."""

import shlex
import socket
import subprocess

from .channel import Channel
from .host import TIMEOUT, Host
from .image import HERE


class RealHost(Host):
    """spec is `local=ADDRESS[,ADDRESS6]` or `[USER@]NAME=ADDRESS[,ADDRESS6]`."""

    def __init__(self, spec: str, build: str | None = None) -> None:
        name, _, addresses = spec.partition("=")
        address, _, address6 = addresses.partition(",")
        if not name or not address:
            raise ValueError(f"{spec!r}: expected local=RDMA-ADDRESS or SSH-NAME=RDMA-ADDRESS")
        super().__init__(name, address, address6 or None)
        argv = ["python3", "-ISc", (HERE / "guest" / "agent.py").read_text()]
        if name != "local":
            argv = ["ssh", "-T", "-o", "BatchMode=yes", "--", name, shlex.join(argv)]
        ours, theirs = socket.socketpair()
        with theirs:
            self._agent = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
            )
        self._channel = Channel(name, ours)
        self._channel.greeting.result(TIMEOUT)
        self.scratch = self.run(["mktemp", "-d", "/tmp/rdmaecho.XXXXXX"]).stdout.strip()
        if build:
            self.use(build)

    def close(self) -> None:
        try:
            self.run(["rm", "-rf", self.scratch])
        finally:
            super().close()
            self._agent.wait()
