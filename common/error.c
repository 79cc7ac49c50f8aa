#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

static const struct {
    const char *name;
    enum failure failure;
} codes[ERROR_CODE_COUNT] = {[ERROR_NONE] = {"", FAILURE_NONE},
#define X(constant, number, name, failure) [constant] = {name, failure},
                             ERROR_CODES(X)
#undef X
};

__attribute__((format(printf, 3, 0))) static void set(struct error *error, enum error_code code,
                                                      const char *format, va_list arguments)
{
    struct error formatted = {.code = code};
    vsnprintf(formatted.text, sizeof formatted.text, format, arguments);
    text_make_plain(formatted.text);
    *error = formatted;
}

void error_set(struct error *error, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set(error, code, format, arguments);
    va_end(arguments);
}

void error_reword(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set(error, error->code, format, arguments);
    va_end(arguments);
}

const char *error_name(enum error_code code)
{
    return codes[code].name;
}

enum failure error_failure(enum error_code code)
{
    return codes[code].failure;
}

enum error_code error_code_from(uint32_t code, uint32_t failure)
{
    if (code < ERROR_CODE_COUNT && codes[code].failure == failure)
        return code;
    return failure == FAILURE_USAGE    ? ERROR_USAGE
           : failure == FAILURE_REMOTE ? ERROR_REMOTE
                                       : ERROR_SYSTEM;
}
