#include "daemon/admin/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/base/alloc.h"

void *report_alloc(struct report *report, size_t count, size_t size)
{
    struct list *block = alloc_zeroed(1, sizeof *block + count * size);
    list_append(&report->blocks, block);
    return block + 1;
}

char *report_text(struct report *report, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_plain(text);
    return memcpy(report_alloc(report, strlen(text) + 1, 1), text, strlen(text) + 1);
}

struct report *report_new(void)
{
    struct report *report = NEW(struct report);
    ferry__report__init(&report->message);
    return report;
}

void report_free(struct report *report)
{
    while (!list_is_empty(&report->blocks))
        free(list_pop(&report->blocks));
    free(report);
}
