/* The daemon's log: the journal under systemd, standard error otherwise. Any thread.
 *
 * Control characters are replaced, since messages quote clients, and floods are cut short. Lines
 * that are left out, in a flood or because the reader is stuck, are counted and told of later. */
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
/* From now on lines are queued, so that logging never blocks. A forked child writes its own. */
void log_defer(void);
/* Starts the thread that writes them. Call it once the process has done its forking. */
void log_start_writer(void);
/* Before an exit: waits until they are written, or their reader has taken nothing for 3 s. */
void log_flush(void);
__attribute__((format(printf, 3, 4))) void
log_write(int syslog_level, const struct log_fields *fields, const char *format, ...);

/* Why the daemon is about to exit. No flood keeps it out. */
#define log_fatal(...) (log_write(LOG_CRIT, NULL, __VA_ARGS__), log_flush())
#define log_error(...) log_write(LOG_ERR, NULL, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_DEBUG, NULL, __VA_ARGS__)
