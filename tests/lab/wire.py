"""The Ethernet between guests: datagram socket pairs, one frame a datagram."""

import contextlib
import select
import socket
import threading
from collections.abc import Callable

FRAME_MAX = 65536


class Pump:
    """A thread that hands each frame from some sockets to a function, until it is closed."""

    def __init__(
        self, sources: list[socket.socket], deliver: Callable[[socket.socket, bytes], None]
    ) -> None:
        self._wake, self._woken = socket.socketpair()
        self._thread = threading.Thread(target=self._run, args=(sources, deliver), daemon=True)
        self._thread.start()

    def _run(
        self, sources: list[socket.socket], deliver: Callable[[socket.socket, bytes], None]
    ) -> None:
        while self._woken not in (ready := select.select([self._woken, *sources], [], [])[0]):
            for source in ready:
                with contextlib.suppress(BlockingIOError):
                    deliver(source, source.recv(FRAME_MAX, socket.MSG_DONTWAIT))

    def close(self) -> None:
        self._wake.close()
        self._thread.join()
        self._woken.close()


def discard(port: socket.socket) -> Pump:
    """Stand in for a guest that does not read: unread frames would stall their sender's NIC."""
    return Pump([port], lambda _source, _frame: None)


def _cable() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    return ends


class Wire:
    """Two guests share a cable. Any other number get a learning switch."""

    def __init__(self, guests: int) -> None:
        self._uplinks: list[socket.socket] = []
        self._learnt: dict[bytes, socket.socket] = {}
        self._switch: Pump | None = None
        if guests == 2:
            self.ports = list(_cable())
            return
        cables = [_cable() for _ in range(guests)]
        self.ports = [port for port, _ in cables]
        self._uplinks = [uplink for _, uplink in cables]
        self._switch = Pump(self._uplinks, self._forward)

    def _forward(self, source: socket.socket, frame: bytes) -> None:
        self._learnt[frame[6:12]] = source
        known = self._learnt.get(frame[:6])
        for uplink in [known] if known else self._uplinks:
            if uplink is not source:
                uplink.send(frame)

    def close(self) -> None:
        drains = [discard(port) for port in self.ports]
        if self._switch:
            self._switch.close()
        for drain in drains:
            drain.close()
        for end in self.ports + self._uplinks:
            end.close()
