libdaemon_a_SOURCES += \
	src/daemon/monitor/blackbox.c \
	src/daemon/monitor/blackbox.h \
	src/daemon/monitor/expose.c \
	src/daemon/monitor/expose.h \
	src/daemon/monitor/finding.c \
	src/daemon/monitor/finding.h \
	src/daemon/monitor/http.c \
	src/daemon/monitor/http.h \
	src/daemon/monitor/keys.c \
	src/daemon/monitor/keys.h \
	src/daemon/monitor/metrics.c \
	src/daemon/monitor/metrics.h \
	src/daemon/monitor/monitor.c \
	src/daemon/monitor/monitor.h \
	src/daemon/monitor/peer.c \
	src/daemon/monitor/peer.h \
	src/daemon/monitor/query.c \
	src/daemon/monitor/query.h \
	src/daemon/monitor/record.c \
	src/daemon/monitor/record.h \
	src/daemon/monitor/target.c \
	src/daemon/monitor/target.h \
	src/daemon/monitor/watch.c \
	src/daemon/monitor/watch.h

if HAVE_CMOCKA
check_PROGRAMS += tests/unit/test_monitor
TESTS += tests/unit/test_monitor
tests_unit_test_monitor_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_test_monitor_LDADD = $(DAEMON_LIBS) $(CMOCKA_LIBS)
endif
