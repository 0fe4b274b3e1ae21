# A program named *.test speaks TAP, so that each of its cases is counted.
TEST_LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
AM_TEST_LOG_DRIVER_FLAGS = --merge
AM_TESTS_ENVIRONMENT = export CMOCKA_MESSAGE_OUTPUT=TAP;

EXTRA_DIST += tests/unit/unit.h

if HAVE_CMOCKA
unit_tests = \
	tests/unit/addr.test \
	tests/unit/config.test \
	tests/unit/control.test \
	tests/unit/histogram.test \
	tests/unit/path.test \
	tests/unit/pattern.test \
	tests/unit/reason.test \
	tests/unit/units.test \
	tests/unit/wire.test
check_PROGRAMS += $(unit_tests)
TESTS += $(unit_tests)

tests_unit_addr_test_SOURCES = tests/unit/addr.c
tests_unit_addr_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_config_test_SOURCES = tests/unit/config.c
tests_unit_config_test_LDADD = $(DAEMON_LIBS) $(CMOCKA_LIBS)
tests_unit_control_test_SOURCES = tests/unit/control.c
tests_unit_control_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_histogram_test_SOURCES = tests/unit/histogram.c
tests_unit_histogram_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_path_test_SOURCES = tests/unit/path.c
tests_unit_path_test_LDADD = $(RDMA_LIBS) $(CMOCKA_LIBS)
tests_unit_pattern_test_SOURCES = tests/unit/pattern.c
tests_unit_pattern_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_reason_test_SOURCES = tests/unit/reason.c
tests_unit_reason_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_units_test_SOURCES = tests/unit/units.c
tests_unit_units_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_wire_test_SOURCES = tests/unit/wire.c
tests_unit_wire_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
endif
