sbin_PROGRAMS += rdmaechod
bin_PROGRAMS += rdmaecho rdmaechoctl

# One archive for each layer, so that the unit tests link what the programs link.
noinst_LIBRARIES += libbase.a librdma.a libprobe.a libdaemon.a libclient.a

BASE_LIBS = libbase.a $(JSON_LIBS) $(EVENT_LIBS) -lm
RDMA_LIBS = librdma.a $(BASE_LIBS) $(RDMACM_LIBS) $(VERBS_LIBS) $(MNL_LIBS) $(NUMA_LIBS)
DAEMON_LIBS = libdaemon.a libprobe.a $(RDMA_LIBS) $(LIBCONFIG_LIBS) $(SYSTEMD_LIBS)
CLIENT_LIBS = libclient.a libprobe.a $(RDMA_LIBS)

rdmaechod_SOURCES = src/daemon/main.c
rdmaechod_LDADD = $(DAEMON_LIBS)

rdmaecho_SOURCES = src/client/main.c
rdmaecho_LDADD = $(CLIENT_LIBS)

rdmaechoctl_SOURCES = src/ctl/main.c src/ctl/show.c src/ctl/show.h
rdmaechoctl_LDADD = $(BASE_LIBS)

libbase_a_SOURCES = \
	src/base/acceptor.c \
	src/base/acceptor.h \
	src/base/addr.c \
	src/base/addr.h \
	src/base/clock.h \
	src/base/entropy.h \
	src/base/json.c \
	src/base/json.h \
	src/base/log.c \
	src/base/log.h \
	src/base/lookup.c \
	src/base/lookup.h \
	src/base/macro.h \
	src/base/task.c \
	src/base/task.h \
	src/base/text.c \
	src/base/text.h \
	src/base/units.c \
	src/base/units.h \
	src/proto/control.c \
	src/proto/control.h \
	src/proto/endpoint.c \
	src/proto/endpoint.h \
	src/proto/pattern.c \
	src/proto/pattern.h \
	src/proto/reason.c \
	src/proto/reason.h \
	src/proto/wire.c \
	src/proto/wire.h \
	src/stats/histogram.c \
	src/stats/histogram.h

librdma_a_SOURCES = \
	src/rdma/cm.c \
	src/rdma/cm.h \
	src/rdma/cq.c \
	src/rdma/cq.h \
	src/rdma/device.c \
	src/rdma/device.h \
	src/rdma/devices.c \
	src/rdma/devices.h \
	src/rdma/hotplug.c \
	src/rdma/hotplug.h \
	src/rdma/memory.c \
	src/rdma/memory.h \
	src/rdma/netlink.c \
	src/rdma/netlink.h \
	src/rdma/path.c \
	src/rdma/path.h \
	src/rdma/pool.c \
	src/rdma/pool.h \
	src/rdma/qp.c \
	src/rdma/qp.h

libprobe_a_SOURCES = \
	src/probe/explain.c \
	src/probe/explain.h \
	src/probe/flight.c \
	src/probe/internal.h \
	src/probe/probe.c \
	src/probe/probe.h \
	src/probe/prober.c \
	src/probe/queues.c \
	src/probe/tally.c \
	src/probe/tally.h \
	src/probe/via_cm.c \
	src/probe/via_tcp.c

libdaemon_a_SOURCES = \
	src/daemon/commands.c \
	src/daemon/commands.h \
	src/daemon/config.c \
	src/daemon/config.h \
	src/daemon/control.c \
	src/daemon/control.h \
	src/daemon/control_file.c \
	src/daemon/control_file.h \
	src/daemon/daemon.c \
	src/daemon/daemon.h \
	src/daemon/exchange.c \
	src/daemon/exchange.h \
	src/daemon/health.c \
	src/daemon/health.h \
	src/daemon/listeners.c \
	src/daemon/listeners.h \
	src/daemon/service.c \
	src/daemon/service.h \
	src/daemon/setting.c \
	src/daemon/setting.h \
	src/daemon/status.c \
	src/daemon/status.h \
	src/daemon/ud_listeners.c \
	src/daemon/ud_listeners.h \
	src/daemon/worker.c \
	src/daemon/worker.h \
	src/echo/accept.c \
	src/echo/conn.c \
	src/echo/datagram.c \
	src/echo/echo.c \
	src/echo/internal.h \
	src/echo/lane.c \
	src/echo/ledger.c \
	src/echo/ledger.h \
	src/echo/pull.c \
	src/echo/responder.c \
	src/echo/responder.h

libclient_a_SOURCES = \
	src/client/commands.h \
	src/client/options.c \
	src/client/options.h \
	src/client/ping.c \
	src/client/progress.c \
	src/client/progress.h \
	src/client/report.c \
	src/client/report.h \
	src/client/runtime.c \
	src/client/runtime.h

include src/client/bench/local.mk
include src/client/doctor/local.mk
include src/client/selftest/local.mk
include src/client/mesh/local.mk
include src/daemon/monitor/local.mk
