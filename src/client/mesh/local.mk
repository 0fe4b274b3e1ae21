libclient_a_SOURCES += \
	src/client/mesh/caller.c \
	src/client/mesh/caller.h \
	src/client/mesh/conclusion.c \
	src/client/mesh/conclusion.h \
	src/client/mesh/hosts.c \
	src/client/mesh/hosts.h \
	src/client/mesh/matrix.c \
	src/client/mesh/matrix.h \
	src/client/mesh/mesh.c \
	src/client/mesh/survey.c \
	src/client/mesh/survey.h \
	src/client/mesh/view.c \
	src/client/mesh/view.h \
	src/client/mesh/view_html.c \
	src/client/mesh/view_json.c \
	src/client/mesh/view_text.c

if HAVE_CMOCKA
check_PROGRAMS += tests/unit/mesh.test
TESTS += tests/unit/mesh.test
tests_unit_mesh_test_SOURCES = tests/unit/mesh.c
tests_unit_mesh_test_LDADD = $(CLIENT_LIBS) $(CMOCKA_LIBS)
endif
