/* The daemon's log: the journal under systemd, standard error otherwise. Any thread.
 *
 * Control characters are replaced, since messages quote clients, and floods are cut short. */
#pragma once

#include <syslog.h>

/* Journal fields beside the message; NULL or 0 leaves one out. */
struct log_fields {
    const char *event;
    const char *nic;
    const char *peer;
    int job_pid;
};

void log_set_level(int syslog_level);
__attribute__((format(printf, 3, 4))) void
log_write(int syslog_level, const struct log_fields *fields, const char *format, ...);

#define log_error(...) log_write(LOG_ERR, NULL, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_DEBUG, NULL, __VA_ARGS__)
