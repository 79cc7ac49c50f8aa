#include "client/lib/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "proto/text.h"

void error_set(struct error *error, enum failure failure, const char *format, ...)
{
    struct error formatted = {.failure = failure};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted.text, sizeof formatted.text, format, arguments);
    va_end(arguments);
    text_make_plain(formatted.text);
    *error = formatted;
}
