#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"

static const struct unit {
	const char *name;
	const char *spellings[4];
	uint64_t bytes;
} units[] = {
	{ "TiB", { "T", "TB", "TiB" }, GIB << 10 },   { "GiB", { "G", "GB", "GiB" }, GIB },
	{ "MiB", { "M", "MB", "MiB" }, MIB },	      { "KiB", { "K", "KB", "KiB" }, KIB },
	{ "bytes", { "", "B", "byte", "bytes" }, 1 },
};

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, " \t");
}

static int leading_number(const char *text, int base, uint64_t *value, const char **rest)
{
	char *end;

	/* strtoull() would take a sign. */
	if (!isdigit((unsigned char)*text))
		return -EINVAL;
	errno = 0;
	*value = strtoull(text, &end, base);
	*rest = skip_blanks(end);
	return errno ? -ERANGE : 0;
}

int parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *value)
{
	const char *start = skip_blanks(text), *rest;
	uint64_t number;
	const int error =
		leading_number(start, strncasecmp(start, "0x", 2) ? 10 : 16, &number, &rest);

	if (error)
		return error;
	if (*rest)
		return -EINVAL;
	if (number < min || number > max)
		return -ERANGE;
	*value = number;
	return 0;
}

static const struct unit *find_unit(const char *text)
{
	const size_t length = strcspn(text, " \t");

	if (*skip_blanks(text + length))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		for (size_t j = 0; j < ARRAY_SIZE(units[i].spellings); j++)
			if (units[i].spellings[j] && strlen(units[i].spellings[j]) == length &&
			    !strncasecmp(text, units[i].spellings[j], length))
				return &units[i];
	return NULL;
}

int parse_size(const char *text, uint64_t min, uint64_t max, uint64_t *bytes)
{
	const struct unit *unit;
	const char *rest;
	uint64_t number;
	const int error = leading_number(skip_blanks(text), 10, &number, &rest);

	if (error)
		return error;
	unit = find_unit(rest);
	if (!unit)
		return -EINVAL;
	if (number > max / unit->bytes || number * unit->bytes < min)
		return -ERANGE;
	*bytes = number * unit->bytes;
	return 0;
}

int parse_seconds(const char *text, uint64_t *ns)
{
	const char *start = skip_blanks(text);
	double seconds;
	char *end;

	if (!isdigit((unsigned char)*start) && *start != '.')
		return -EINVAL;
	seconds = strtod(start, &end);
	if (end == start || *skip_blanks(end))
		return -EINVAL;
	if (seconds > 366 * 86400)
		return -ERANGE;
	*ns = (uint64_t)(seconds * 1e9);
	return 0;
}

struct unit_text size_text(uint64_t bytes)
{
	const struct unit *unit = units;
	struct unit_text text;

	while (unit->bytes > 1 && (!bytes || bytes % unit->bytes))
		unit++;
	text_format(text.s, sizeof(text.s), "%" PRIu64 " %s", bytes / unit->bytes,
		    bytes == 1 ? "byte" : unit->name);
	return text;
}

struct unit_text seconds_text(uint64_t ns)
{
	const double seconds = (double)ns / 1e9;
	struct unit_text text;

	text_format(text.s, sizeof(text.s), seconds < 10 ? "%.2g s" : "%.0f s", seconds);
	return text;
}
