/* How doctor's checks report. */
#include <stdarg.h>
#include <stdio.h>

#include "client/ctl/doctor.h"

void find(struct doctor *doctor, enum level level, const char *remedy, const char *format, ...)
{
    static const char *const names[] = {"ok", "note", "warning", "error"};
    char cause[2 * sizeof(struct words)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    doctor->counts[level]++;
    if (doctor->findings) {
        json_object *finding = json_append_object(doctor->findings);
        json_put_text(finding, "check", doctor->check);
        json_put_text(finding, "level", names[level]);
        json_put_text(finding, "cause", cause);
        json_put_text(finding, "remedy", remedy);
        return;
    }
    say("%-8s %s: %s", names[level], doctor->check, cause);
    if (*remedy)
        say("%-8s remedy: %s", "", remedy);
}
