#include "base/log.h"

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

enum {
	BURST = 10,
	WINDOW_S = 10
};

static bool to_journal;

void log_open(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[48];

	/* The variable is inherited, so it counts only if it names our standard error. */
	if (!stream || fstat(STDERR_FILENO, &status))
		return;
	text_format(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev,
		    (uintmax_t)status.st_ino);
	to_journal = strcmp(stream, ours) == 0;
}

PRINTF(4, 0)
static void emit(int priority, const char *reason, const char *peer, const char *format,
		 va_list args)
{
	char message[768];

	text_clean(text_vformat(message, sizeof(message), format, args));
	if (!to_journal)
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
	else if (reason)
		sd_journal_send("MESSAGE=%s", message, "PRIORITY=%d", priority,
				"SYSLOG_IDENTIFIER=%s", program_invocation_short_name,
				"RDMAECHO_REASON=%s", reason, "RDMAECHO_PEER=%s", peer, NULL);
	else
		sd_journal_send("MESSAGE=%s", message, "PRIORITY=%d", priority,
				"SYSLOG_IDENTIFIER=%s", program_invocation_short_name, NULL);
}

void log_line(int priority, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	emit(priority, NULL, NULL, format, args);
	va_end(args);
}

void log_peer(int priority, const char *reason, const char *peer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	emit(priority, reason, peer, format, args);
	va_end(args);
}

bool log_settle(struct log_limit *limit, const char *kind)
{
	if (!limit->used || clock_ns() - limit->window_ns < WINDOW_S * NS_PER_S)
		return limit->dropped;
	if (limit->dropped)
		log_line(LOG_NOTICE, "%u more '%s' messages were left out", limit->dropped, kind);
	*limit = (struct log_limit){ 0 };
	return false;
}

bool log_allowed(struct log_limit *limit, const char *kind)
{
	log_settle(limit, kind);
	if (!limit->used)
		limit->window_ns = clock_ns();
	if (limit->used == BURST) {
		limit->dropped++;
		return false;
	}
	limit->used++;
	return true;
}
