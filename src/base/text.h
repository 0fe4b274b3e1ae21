/* Bounded strings, and text from outside made safe to show. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "base/macro.h"

/* Formats into `out`, cutting what does not fit. Returns `out`. */
PRINTF(3, 4) char *text_format(char *out, size_t size, const char *format, ...);
PRINTF(3, 0) char *text_vformat(char *out, size_t size, const char *format, va_list args);

/* Adds to the string in `out`, after `separator` unless it was empty. */
PRINTF(4, 5)
void text_append(char *out, size_t size, const char *separator, const char *format, ...);

/* Replaces every byte that is not printable ASCII with '?', in place. Returns `text`. */
char *text_clean(char *text);
