libclient_a_SOURCES += \
	src/client/doctor/doctor.c
