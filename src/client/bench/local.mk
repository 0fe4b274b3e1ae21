libclient_a_SOURCES += \
	src/client/bench/bench.c \
	src/client/bench/run.c \
	src/client/bench/run.h \
	src/client/bench/show.c \
	src/client/bench/show.h
