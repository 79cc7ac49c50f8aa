#include "daemon/base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"

enum {
    LINES_PER_SECOND = 200
};

static atomic_int threshold = LOG_INFO;

void log_set_level(int syslog_level)
{
    threshold = syslog_level;
}

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat file;
    char identity[48];
    if (!stream || fstat(STDERR_FILENO, &file) != 0)
        return false;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(stream, identity) == 0;
}

static void emit(int level, const struct log_fields *fields, const char *message)
{
    if (!stderr_is_journal()) {
        const char *label = level <= LOG_ERR ? "error: " : level == LOG_WARNING ? "warning: " : "";
        fprintf(stderr, "ferryd: %s%s\n", label, message);
        return;
    }
    char text[6][1100];
    struct iovec entries[6];
    int count = 0;
    snprintf(text[count++], sizeof text[0], "MESSAGE=%s", message);
    snprintf(text[count++], sizeof text[0], "PRIORITY=%d", level);
    if (fields && fields->event)
        snprintf(text[count++], sizeof text[0], "FERRY_EVENT=%s", fields->event);
    if (fields && fields->nic)
        snprintf(text[count++], sizeof text[0], "FERRY_NIC=%s", fields->nic);
    if (fields && fields->peer)
        snprintf(text[count++], sizeof text[0], "FERRY_PEER=%s", fields->peer);
    if (fields && fields->job_pid)
        snprintf(text[count++], sizeof text[0], "FERRY_JOB_PID=%d", fields->job_pid);
    for (int i = 0; i < count; i++)
        entries[i] = (struct iovec){text[i], strlen(text[i])};
    sd_journal_sendv(entries, count);
}

static bool within_rate(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t second, lines;
    uint64_t now = clock_now() / SECOND, dropped = 0;

    pthread_mutex_lock(&lock);
    if (now != second) {
        dropped = lines > LINES_PER_SECOND ? lines - LINES_PER_SECOND : 0;
        second = now;
        lines = 0;
    }
    bool within = ++lines <= LINES_PER_SECOND;
    pthread_mutex_unlock(&lock);

    if (dropped) {
        char notice[64];
        snprintf(notice, sizeof notice, "%ju log lines were left out", (uintmax_t)dropped);
        emit(LOG_WARNING, NULL, notice);
    }
    return within;
}

void log_write(int syslog_level, const struct log_fields *fields, const char *format, ...)
{
    if (syslog_level > threshold || (threshold < LOG_DEBUG && !within_rate()))
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    text_make_plain(message);
    emit(syslog_level, fields, message);
}
