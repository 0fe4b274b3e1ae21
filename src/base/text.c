#include "base/text.h"

#include <stdio.h>
#include <string.h>

char *text_vformat(char *out, size_t size, const char *format, va_list args)
{
	if (vsnprintf(out, size, format, args) < 0)
		out[0] = '\0';
	return out;
}

char *text_format(char *out, size_t size, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	text_vformat(out, size, format, args);
	va_end(args);
	return out;
}

void text_append(char *out, size_t size, const char *separator, const char *format, ...)
{
	size_t used = strlen(out);
	va_list args;

	if (used)
		used += strlen(text_format(out + used, size - used, "%s", separator));
	va_start(args, format);
	text_vformat(out + used, size - used, format, args);
	va_end(args);
}

char *text_clean(char *text)
{
	for (char *at = text; *at; at++)
		if ((unsigned char)*at < ' ' || (unsigned char)*at > '~')
			*at = '?';
	return text;
}
