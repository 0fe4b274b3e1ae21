#include "client/doctor/knock.h"

#include <unistd.h>

static enum knock meaning(int error)
{
	return !error || error == ECONNREFUSED ? KNOCK_ANSWERED : KNOCK_UNREACHABLE;
}

static void on_writable(evutil_socket_t fd, short what, void *argument)
{
	struct knocker *knocker = argument;
	int error;
	socklen_t size = sizeof(error);

	*knocker->result = getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) ? KNOCK_NOT_TRIED
									       : meaning(error);
	knock_stop(knocker);
}

void knock_start(struct knocker *knocker, struct event_base *base, const union addr *to,
		 const union addr *from, enum knock *result)
{
	const int fd = socket(to->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	*result = KNOCK_NOT_TRIED;
	if (fd < 0)
		return;
	*knocker = (struct knocker){ event_new(base, fd, EV_WRITE, on_writable, knocker), result };
	if (!knocker->event) {
		close(fd);
		return;
	}
	if (from->sa.sa_family && bind(fd, &from->sa, addr_size(from)))
		*result = KNOCK_NOT_TRIED;
	else if (connect(fd, &to->sa, addr_size(to)) && errno != EINPROGRESS)
		*result = meaning(errno);
	else if (!event_add(knocker->event, NULL))
		*result = KNOCK_SILENT;
	if (*result != KNOCK_SILENT)
		knock_stop(knocker);
}

void knock_stop(struct knocker *knocker)
{
	if (knocker->event) {
		const int fd = event_get_fd(knocker->event);

		event_free(knocker->event);
		close(fd);
	}
	knocker->event = NULL;
}
