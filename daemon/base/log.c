#include "daemon/base/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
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
#include "common/thread.h"

enum {
    LINES_PER_SECOND = 200,
    LINES_QUEUED = 4096,
    /* How long an exit waits for a reader that takes nothing. */
    FLUSH_PATIENCE_MS = 3000,
};

struct line {
    int level, job_pid;
    char event[16], nic[64], peer[64], message[1024];
};

static atomic_int threshold = LOG_INFO;
static atomic_bool deferred, has_writer;

/* The lock is never held while writing. The writer reads the line at `taken` without it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t more = PTHREAD_COND_INITIALIZER;
static struct line queue[LINES_QUEUED];
static uint64_t taken, added, dropped;
/* Lines that were logged, and those of them that have been written or told of as dropped. */
static _Atomic uint64_t logged, settled;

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

static void write_to_stderr(const struct line *line)
{
    char text[sizeof line->message + 32];
    const char *label = line->level <= LOG_ERR       ? "error: "
                        : line->level == LOG_WARNING ? "warning: "
                                                     : "";
    ssize_t length = snprintf(text, sizeof text, "ferryd: %s%s\n", label, line->message);
    for (ssize_t done = 0; done < length;) {
        ssize_t part = write(STDERR_FILENO, text + done, (size_t)(length - done));
        if (part >= 0)
            done += part;
        else if (errno == EAGAIN || errno == EINTR)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1);
        else
            return;
    }
}

static void emit(const struct line *line)
{
    if (!stderr_is_journal()) {
        write_to_stderr(line);
        return;
    }
    char text[6][1100];
    struct iovec entries[6];
    int count = 0;
    snprintf(text[count++], sizeof text[0], "MESSAGE=%s", line->message);
    snprintf(text[count++], sizeof text[0], "PRIORITY=%d", line->level);
    if (*line->event)
        snprintf(text[count++], sizeof text[0], "FERRY_EVENT=%s", line->event);
    if (*line->nic)
        snprintf(text[count++], sizeof text[0], "FERRY_NIC=%s", line->nic);
    if (*line->peer)
        snprintf(text[count++], sizeof text[0], "FERRY_PEER=%s", line->peer);
    if (line->job_pid)
        snprintf(text[count++], sizeof text[0], "FERRY_JOB_PID=%d", line->job_pid);
    for (int i = 0; i < count; i++)
        entries[i] = (struct iovec){text[i], strlen(text[i])};
    sd_journal_sendv(entries, count);
}

static void write_next(void)
{
    const struct line *line = &queue[taken % LINES_QUEUED];
    pthread_mutex_unlock(&lock);
    emit(line);
    pthread_mutex_lock(&lock);
    /* So that only a backlog touches more of the queue's memory. */
    if (++taken == added)
        taken = added = 0;
    settled++;
}

static void tell_of_dropped(void)
{
    struct line notice = {.level = LOG_WARNING};
    uint64_t count = dropped;
    dropped = 0;
    pthread_mutex_unlock(&lock);
    snprintf(notice.message, sizeof notice.message, "%ju log lines were left out",
             (uintmax_t)count);
    emit(&notice);
    pthread_mutex_lock(&lock);
    settled += count;
}

static void *run_writer(void *unused)
{
    uint64_t tell_at = 0;
    pthread_setname_np(pthread_self(), "ferry-log");
    pthread_mutex_lock(&lock);
    for (;;) {
        if (dropped && clock_now() >= tell_at) {
            tell_of_dropped();
            tell_at = clock_now() + SECOND;
        } else if (taken < added) {
            write_next();
        } else if (dropped) {
            cond_wait_until(&more, &lock, tell_at);
        } else {
            pthread_cond_wait(&more, &lock);
        }
    }
    return unused;
}

static void stop_deferring(void)
{
    deferred = false;
}

void log_defer(void)
{
    deferred = true;
    pthread_atfork(NULL, NULL, stop_deferring);
}

static void flush_before_abort(int number)
{
    log_flush();
    raise(number);
}

void log_start_writer(void)
{
    pthread_t thread;
    if (has_writer)
        return;
    cond_init_monotonic(&more);
    has_writer = thread_start_masked(&thread, run_writer, NULL) == 0;
    if (has_writer) {
        pthread_detach(thread);
        sigaction(SIGABRT,
                  &(struct sigaction){.sa_handler = flush_before_abort, .sa_flags = SA_RESETHAND},
                  NULL);
        return;
    }
    pthread_mutex_lock(&lock);
    while (taken < added)
        write_next();
    pthread_mutex_unlock(&lock);
    stop_deferring();
}

void log_flush(void)
{
    if (!deferred)
        return;
    log_start_writer();
    uint64_t seen = settled, wanted = logged;
    for (unsigned waited = 0; deferred && seen < wanted && waited < FLUSH_PATIENCE_MS; waited++) {
        clock_sleep_ms(1);
        waited = settled == seen ? waited : 0;
        seen = settled;
    }
}

static bool within_rate(void)
{
    static uint64_t second, lines;
    uint64_t now = clock_now() / SECOND;
    lines = now == second ? lines + 1 : 1;
    second = now;
    return lines <= LINES_PER_SECOND || threshold >= LOG_DEBUG;
}

/* A last word gets the place that is kept for it. */
static void put(const struct line *line)
{
    bool is_last = line->level <= LOG_CRIT;
    if (!deferred) {
        emit(line);
        return;
    }
    pthread_mutex_lock(&lock);
    logged++;
    if ((is_last || within_rate()) && added - taken + !is_last < LINES_QUEUED)
        queue[added++ % LINES_QUEUED] = *line;
    else
        dropped++;
    pthread_cond_signal(&more);
    pthread_mutex_unlock(&lock);
}

void log_write(int syslog_level, const struct log_fields *fields, const char *format, ...)
{
    if (syslog_level > threshold)
        return;
    struct line line = {.level = syslog_level};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.message, sizeof line.message, format, arguments);
    va_end(arguments);
    text_make_plain(line.message);
    if (fields) {
        snprintf(line.event, sizeof line.event, "%s", fields->event ?: "");
        snprintf(line.nic, sizeof line.nic, "%s", fields->nic ?: "");
        snprintf(line.peer, sizeof line.peer, "%s", fields->peer ?: "");
        line.job_pid = fields->job_pid;
    }
    put(&line);
}
