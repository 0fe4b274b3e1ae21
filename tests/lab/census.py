"""What a host or a process holds, and what its RDMA device has counted."""

from dataclasses import dataclass, field
from typing import Any

from .host import TIMEOUT, Host, wait_for

KINDS = ("qp", "cq", "mr", "srq", "pd", "cm_id")


@dataclass(frozen=True)
class Census:
    """Two are equal when their counts are; memory is there to be read, not compared."""

    qp: int
    cq: int
    mr: int
    srq: int
    pd: int
    cm_id: int
    descriptors: int
    rss_kib: int = field(compare=False)
    pinned_kib: int = field(compare=False)


def census(host: Host, pid: int | None = None) -> Census:
    """Count the RDMA objects of the whole host, and the descriptors and memory of one process.

    The kernel's own objects are included, as are those of other processes.
    """
    devices = host.run(["rdma", "-j", "resource", "show"]).json
    counts = [sum(device.get(kind, 0) for device in devices) for kind in KINDS]
    if pid is None:
        return Census(*counts, *[0, 0, 0])
    status = dict(line.split(":", 1) for line in host.read(f"/proc/{pid}/status").splitlines())
    memory = [int(status[name].split()[0]) for name in ("VmRSS", "VmPin")]
    return Census(*counts, *[len(host.listdir(f"/proc/{pid}/fd")), *memory])


def wait_for_census(host: Host, pid: int | None, wanted: Census, timeout: float = TIMEOUT) -> None:
    try:
        wait_for(lambda: census(host, pid) == wanted, timeout=timeout)
    except TimeoutError:
        raise AssertionError(f"expected {wanted}\n     got {census(host, pid)}") from None


def queue_pairs(host: Host) -> list[dict[str, Any]]:
    """The whole host's, as rdma-resource(8) lists them."""
    return list(host.run(["rdma", "-j", "resource", "show", "qp"]).json)


def port_counter(host: Host, name: str, device: str = "rxe0") -> int:
    """One of rxe's: sent_pkts, rcvd_pkts, duplicate_request, out_of_seq_request, ..."""
    return int(host.read(f"/sys/class/infiniband/{device}/ports/1/hw_counters/{name}"))


def wait_for_listener(host: Host, port: int) -> None:
    """Wait until some program listens on this port of the RDMA CM."""

    def listening() -> bool:
        ids = host.run(["rdma", "resource", "show", "cm_id"]).stdout.splitlines()
        return any("state LISTEN" in line and f":{port} " in line for line in ids)

    wait_for(listening, f"a listener on RDMA port {port} of {host}")
