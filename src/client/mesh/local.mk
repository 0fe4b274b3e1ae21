libclient_a_SOURCES += \
	src/client/mesh/mesh.c
