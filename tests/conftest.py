"""The scenarios' command line. It is here because pytest looks no deeper before reading it."""

import pytest

from lab.image import DEFAULT_KERNEL, KERNELS, ensure_image

LAB_FIXTURES = {"boot_lab", "systemd_host", "cm_failed"}


def pytest_addoption(parser):
    add = parser.getgroup("lab").addoption
    add("--build", default="asan", choices=("asan", "release", "tsan"), help="programs to test")
    add("--kernel", default=DEFAULT_KERNEL, choices=KERNELS)
    # An emulated CPU spins while it waits for another, which the host may not be running.
    add("--cpus", type=int, default=1, help="of each guest")
    add("--kvm", action="store_true", help="use KVM instead of emulation")
    add(
        "--host",
        action="append",
        default=[],
        metavar="NAME=ADDRESS[,ADDRESS6]",
        help="a real host (`local`, or a name for ssh) and its RDMA addresses, instead of the lab; "
        "the server first, then the client if that is another",
    )
    add("--outcomes", metavar="FILE", help="write a line for each test that passed or failed")


def pytest_collection_modifyitems(config, items):
    if config.option.host:
        needs_lab = [
            item
            for item in items
            if item.get_closest_marker("lab") or LAB_FIXTURES & set(item.fixturenames)
        ]
        config.hook.pytest_deselected(items=needs_lab)
        items[:] = [item for item in items if item not in needs_lab]


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    # Here, before any worker starts, the build's progress shows.
    option = session.config.option
    if not option.host and not option.collectonly:
        with session.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            ensure_image(option.kernel)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if config.option.outcomes and not hasattr(config, "workerinput"):
        outcomes = {}
        for kind, outcome in (("passed", "passed"), ("failed", "failed"), ("error", "failed")):
            for report in terminalreporter.stats.get(kind, []):
                outcomes[report.nodeid] = outcome
        with open(config.option.outcomes, "w") as file:
            file.writelines(f"{outcome} {test}\n" for test, outcome in outcomes.items())
