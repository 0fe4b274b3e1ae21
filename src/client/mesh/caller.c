#include "client/mesh/caller.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/lookup.h"
#include "base/text.h"

#define GRACE_NS (2 * NS_PER_S)

enum {
	URI_MAX = 1024,
	ANSWER_MAX = 16384
};

struct caller {
	struct event_base *base;
	const struct host *host;
	uint64_t timeout_ns;
	answer_fn *answered;
	void *owner;
	struct event *start, *finish;
	struct task *task;
	struct lookup lookup;
	size_t address; /* of the lookup's results */
	struct evhttp_connection *connection;
	bool proven;  /* the last request was answered */
	bool waiting; /* for libevent's callback */
	const char *failure;
	int status;
	char uri[URI_MAX];
	char text[ANSWER_MAX + 1];
};

static void hang_up(struct caller *caller)
{
	if (caller->connection)
		evhttp_connection_free(caller->connection);
	caller->connection = NULL;
	caller->proven = caller->waiting = false;
}

static void on_error(enum evhttp_request_error error, void *argument)
{
	struct caller *caller = argument;

	caller->failure = error == EVREQ_HTTP_INVALID_HEADER || error == EVREQ_HTTP_DATA_TOO_LONG
				  ? "something other than rdmaechod answers on"
				  : "no answer came from";
}

/* libevent may call this from within evhttp_make_request(), and uses the connection after it. */
static void on_response(struct evhttp_request *request, void *argument)
{
	struct caller *caller = argument;
	int length = 0;

	caller->waiting = false;
	caller->status = request ? evhttp_request_get_response_code(request) : ANSWER_NONE;
	if (caller->status)
		length = evbuffer_remove(evhttp_request_get_input_buffer(request), caller->text,
					 ANSWER_MAX);
	caller->text[MAX(length, 0)] = '\0';
	timer_set(caller->finish, 0);
}

static union addr current_address(const struct caller *caller)
{
	union addr address = caller->lookup.results[caller->address];

	addr_set_port(&address, caller->host->http_port);
	return address;
}

static bool dial(struct caller *caller)
{
	const union addr address = current_address(caller);
	const struct timeval later = clock_timeval(caller->timeout_ns + 2 * GRACE_NS);

	caller->connection = evhttp_connection_base_new(
		caller->base, NULL, addr_host_text(&address).s, addr_port(&address));
	if (!caller->connection)
		return false;
	/* libevent's timeout is for each read; `finish` is for the whole answer, and comes first.
	 */
	evhttp_connection_set_timeout_tv(caller->connection, &later);
	evhttp_connection_set_max_headers_size(caller->connection, ANSWER_MAX);
	evhttp_connection_set_max_body_size(caller->connection, ANSWER_MAX);
	return true;
}

static void send_request(struct caller *caller)
{
	const union addr address = current_address(caller);
	struct evhttp_request *request =
		caller->connection || dial(caller) ? evhttp_request_new(on_response, caller) : NULL;
	struct evkeyvalq *headers;
	char seconds[32];

	caller->failure = "cannot connect to";
	if (!request) {
		on_response(NULL, caller);
		return;
	}
	headers = evhttp_request_get_output_headers(request);
	evhttp_add_header(headers, "Host", addr_port_text(&address).s);
	evhttp_add_header(
		headers, "X-Prometheus-Scrape-Timeout-Seconds",
		text_format(seconds, sizeof(seconds), "%.3f", (double)caller->timeout_ns / 1e9));
	evhttp_request_set_error_cb(request, on_error);
	caller->waiting = true;
	timer_set(caller->finish, caller->timeout_ns + GRACE_NS);
	if (evhttp_make_request(caller->connection, request, EVHTTP_REQ_GET, caller->uri))
		on_response(NULL, caller);
}

static void on_finish(evutil_socket_t fd, short what, void *argument)
{
	struct caller *caller = argument;
	const union addr address = current_address(caller);
	/* A crowded daemon drops a connection now and then. One that hangs gets no second try. */
	const bool again = caller->proven && !caller->waiting;

	if (!caller->waiting && caller->status) {
		caller->proven = true;
		caller->answered(caller->owner, caller->status, caller->text);
		return;
	}
	text_format(caller->text, sizeof(caller->text), "%s %s",
		    caller->waiting ? "no answer in time from" : caller->failure,
		    addr_port_text(&address).s);
	hang_up(caller);
	if (again || ++caller->address < caller->lookup.count) {
		send_request(caller);
		return;
	}
	caller->address = 0;
	caller->answered(caller->owner, ANSWER_NONE, caller->text);
}

static void report_lookup(struct caller *caller, const char *why)
{
	text_format(caller->text, sizeof(caller->text), "cannot look up %s: %s",
		    caller->host->http_name, why);
	caller->answered(caller->owner, ANSWER_UNKNOWN_NAME, caller->text);
}

static void on_looked_up(void *owner, const void *data)
{
	struct caller *caller = owner;

	caller->task = NULL;
	caller->lookup = *(const struct lookup *)data;
	if (caller->lookup.count)
		send_request(caller);
	else
		report_lookup(caller, gai_strerror(caller->lookup.error));
}

static void on_start(evutil_socket_t fd, short what, void *argument)
{
	static const struct task_ops ops = { sizeof(struct lookup), lookup_run, on_looked_up };
	struct caller *caller = argument;
	int error;

	if (caller->lookup.count) {
		send_request(caller);
		return;
	}
	error = task_start(caller->base, &ops, &caller->lookup, caller, &caller->task);
	if (error)
		report_lookup(caller, strerror(-error));
}

void caller_get(struct caller *caller, const char *uri, uint64_t delay_ns)
{
	text_format(caller->uri, sizeof(caller->uri), "%s", uri);
	timer_set(caller->start, delay_ns);
}

struct caller *caller_new(struct event_base *base, const struct host *host, uint64_t timeout_ns,
			  answer_fn *answered, void *owner)
{
	struct caller *caller = calloc(1, sizeof(*caller));

	if (!caller)
		return NULL;
	caller->base = base;
	caller->host = host;
	caller->timeout_ns = timeout_ns;
	caller->answered = answered;
	caller->owner = owner;
	text_format(caller->lookup.name, sizeof(caller->lookup.name), "%s", host->http_name);
	caller->lookup.count = !addr_parse(host->http_name, 0, &caller->lookup.results[0]);
	caller->start = evtimer_new(base, on_start, caller);
	caller->finish = evtimer_new(base, on_finish, caller);
	if (caller->start && caller->finish)
		return caller;
	caller_free(caller);
	return NULL;
}

void caller_free(struct caller *caller)
{
	if (!caller)
		return;
	task_abandon(caller->task);
	hang_up(caller);
	event_drop(caller->start);
	event_drop(caller->finish);
	free(caller);
}
