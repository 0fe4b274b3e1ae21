libclient_a_SOURCES += \
	src/client/doctor/doctor.c \
	src/client/doctor/facts.c \
	src/client/doctor/facts.h \
	src/client/doctor/host.c \
	src/client/doctor/host.h \
	src/client/doctor/knock.c \
	src/client/doctor/knock.h \
	src/client/doctor/plan.c \
	src/client/doctor/plan.h \
	src/client/doctor/route.c \
	src/client/doctor/route.h \
	src/client/doctor/rules.c \
	src/client/doctor/rules.h \
	src/client/doctor/rules_host.c \
	src/client/doctor/rules_path.c \
	src/client/doctor/rules_reach.c \
	src/client/doctor/show.c \
	src/client/doctor/show.h \
	src/client/doctor/sysfs.c \
	src/client/doctor/sysfs.h \
	src/client/doctor/trial.c \
	src/client/doctor/trial.h \
	src/client/doctor/walk.c \
	src/client/doctor/walk.h

if HAVE_CMOCKA
check_PROGRAMS += tests/unit/doctor.test
TESTS += tests/unit/doctor.test
tests_unit_doctor_test_SOURCES = tests/unit/test_doctor.c
tests_unit_doctor_test_LDADD = $(CLIENT_LIBS) $(CMOCKA_LIBS)
endif
