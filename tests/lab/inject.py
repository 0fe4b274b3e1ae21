"""Steers the shim of tests/inject. Start the program under test with `env=injector.env`."""

import ctypes
import itertools

from .host import SHIM, Host

OPCODES = ("rdma_write", "rdma_write_with_imm", "send", "send_with_imm", "rdma_read")

_instances = itertools.count(1)


class Control(ctypes.Structure):
    """struct control of tests/inject/inject.h."""

    _fields_ = [
        *((name, ctypes.c_uint64) for name in ("fail_at", "calls")),
        *((name, ctypes.c_char * 64) for name in ("failed", "only")),
        *((name, ctypes.c_uint64) for name in ("no_srq", "no_inline")),
        *((name, ctypes.c_uint64) for name in ("max_qp_wr", "max_cqe", "max_rd_atomic")),
        *((name, ctypes.c_uint64) for name in ("flips_wanted", "flips", "inlined", "signalled")),
        ("posted", ctypes.c_uint64 * 16),
    ]


class Injector:
    """The keywords make the device poorer; a limit of 0 leaves the device's own."""

    def __init__(
        self,
        host: Host,
        *,
        no_srq: bool = False,
        no_inline: bool = False,
        max_qp_wr: int = 0,
        max_cqe: int = 0,
        max_rd_atomic: int = 0,
    ) -> None:
        self._host = host
        self._path = f"{host.scratch}/inject{next(_instances)}"
        self.env = {"LD_PRELOAD": f"{host.bin}/{SHIM}", "INJECT_CONTROL": self._path}
        device = (no_srq, no_inline, max_qp_wr, max_cqe, max_rd_atomic)
        host.write(self._path, bytes(Control(0, 0, b"", b"", *device)))

    def fail(self, nth: int, only: str = "") -> None:
        """Count calls afresh, all of them or those of one name, and fail the Nth (0: none)."""
        head = bytes(Control(nth, 0, b"", only.encode()))[: Control.no_srq.offset]
        self._host.write(self._path, head, offset=0)

    def flip(self, count: int = 2**63) -> None:
        """Flip one bit, in the sender's own buffer, in each of the next payloads."""
        words = (ctypes.c_uint64 * 2)(count, 0)
        self._host.write(self._path, bytes(words), offset=Control.flips_wanted.offset)

    @property
    def state(self) -> Control:
        """Has the counters: calls, flips, inlined and signalled."""
        return Control.from_buffer_copy(self._host.read_bytes(self._path))

    @property
    def failed(self) -> str | None:
        """The name of the call that was failed since fail(), if the count got that far."""
        return bytes(self.state.failed).decode() or None

    @property
    def posted(self) -> dict[str, int]:
        """Send work requests by opcode; those never posted are left out."""
        return {name: count for name, count in zip(OPCODES, self.state.posted) if count}
