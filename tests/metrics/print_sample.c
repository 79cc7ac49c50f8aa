#include <stdio.h>
#include <stdlib.h>

#include "daemon/admin/metrics.h"
#include "tests/metrics/sample.h"

int main(void)
{
    Ferry__Report report = sample_report();
    char *text = metrics_render(&report);
    int status = text && fputs(text, stdout) >= 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    free(text);
    return status;
}
