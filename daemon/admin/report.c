#include "daemon/admin/report.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"

struct report *report_new(void)
{
    struct report *report = NEW(struct report);
    ferry__report__init(&report->message);
    return report;
}

void report_free(struct report *report)
{
    scratch_clear(&report->scratch);
    free(report);
}
