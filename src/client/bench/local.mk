libclient_a_SOURCES += \
	src/client/bench/bench.c
