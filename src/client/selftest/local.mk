libclient_a_SOURCES += \
	src/client/selftest/selftest.c
