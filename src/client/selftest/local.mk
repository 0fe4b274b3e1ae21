libclient_a_SOURCES += \
	src/client/selftest/loopback.c \
	src/client/selftest/loopback.h \
	src/client/selftest/selftest.c
