/* Maps the control file, and decides which call fails. */
#include "inject.h"

#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct control unsteered;
struct control *control = &unsteered;

static uintptr_t text_start, text_end;

/* The first object is the program. */
static int find_text(struct dl_phdr_info *object, size_t size, void *unused)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
			text_start = object->dlpi_addr + segment->p_vaddr;
			text_end = text_start + segment->p_memsz;
		}
	}
	return 1;
}

__attribute__((constructor)) static void start(void)
{
	const char *path = getenv("INJECT_CONTROL");
	void *mapping;
	int fd;

	if (!path)
		return;
	fd = open(path, O_RDWR);
	mapping = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED)
		err(EXIT_FAILURE, "inject: cannot map %s", path);
	close(fd);
	control = mapping;
	dl_iterate_phdr(find_text, NULL);
}

bool call_fails(const char *name)
{
	if (control->only[0] && strcmp(control->only, name) != 0)
		return false;
	if (++control->calls != control->fail_at)
		return false;
	snprintf(control->failed, sizeof(control->failed), "%s", name);
	errno = ENOMEM;
	return true;
}

bool own_call_fails(const char *name, const void *caller)
{
	return (uintptr_t)caller >= text_start && (uintptr_t)caller < text_end && call_fails(name);
}

void *find_next(void *_Atomic *cache, const char *name)
{
	if (!*cache)
		*cache = dlsym(RTLD_NEXT, name);
	if (!*cache)
		abort();
	return *cache;
}
