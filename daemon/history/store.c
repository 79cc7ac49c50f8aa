#include "daemon/history/store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"

enum {
    FORMAT = 1,
    /* The disk may also hold the sockets' directory, which must not fill up for history's sake. */
    ROOM_LEFT_FREE = 16 << 20,
    RECALL_BYTES_MAX = 4 << 20,
    /* With no filter. */
    LATEST_JOBS = 256,
    LATEST_EVENTS = 512,
};

#define UNFINISHED "outcome IN ('', 'daemon_stopped', 'unknown')"

/* An exclusive lock spares the WAL its mapped index, which a full disk would turn into SIGBUS. */
static const char settings[] =
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;"
    "PRAGMA cache_size = -256; PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 262144;";

static const char schema[] =
    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN;"
    "CREATE TABLE daemon (running INTEGER, written_unix_ms INTEGER, last_job_id INTEGER);"
    "INSERT INTO daemon VALUES (0, 0, 0);"
    "CREATE TABLE jobs (key INTEGER UNIQUE, plugin_key INTEGER, id INTEGER, uid INTEGER,"
    " slurm_job TEXT, pod TEXT, tag TEXT, outcome TEXT, seen_unix_ms INTEGER, message BLOB);"
    "CREATE INDEX unfinished ON jobs (outcome) WHERE " UNFINISHED ";"
    "CREATE TABLE events (unix_ms INTEGER, job INTEGER, kind TEXT, message BLOB);"
    /* How much of each job's traffic is in the accounts already. */
    "CREATE TABLE counted (key INTEGER PRIMARY KEY, bytes_sent INTEGER,"
    " bytes_received INTEGER, messages_sent INTEGER, messages_received INTEGER);"
    "CREATE TABLE accounts (kind TEXT, name TEXT COLLATE NOCASE, uid INTEGER, since_unix_ms "
    "INTEGER, processes INTEGER,"
    " bytes_sent INTEGER, bytes_received INTEGER, messages_sent INTEGER, messages_received INTEGER,"
    " PRIMARY KEY (kind, name, uid));"
    "PRAGMA user_version = 1; COMMIT;";

#define IS_THE_JOB \
    "(?2 = '' OR ?2 IN (CAST(id AS TEXT), slurm_job, 'slurm:' || slurm_job, pod, tag))"

struct store {
    char directory[PATH_MAX], path[PATH_MAX + sizeof HISTORY_FILE];
    uint64_t size;
    sqlite3 *database;
    /* The first failure since the last call from outside. Later statements are then skipped. */
    int failure;
    struct error why;
};

struct store *store_new(const char *directory, uint64_t size)
{
    struct store *store = NEW(struct store);
    snprintf(store->directory, sizeof store->directory, "%s", directory);
    snprintf(store->path, sizeof store->path, "%s/" HISTORY_FILE, store->directory);
    store->size = size;
    return store;
}

static void refuse(struct store *store, int failure, const char *cause)
{
    if (store->failure)
        return;
    store->failure = failure;
    error_set(&store->why, ERROR_SYSTEM, "%.400s: %s", store->path, cause);
}

static bool check(struct store *store, int result)
{
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE)
        refuse(store, result,
               result == SQLITE_BUSY ? "another process has it open" : sqlite3_errstr(result));
    return !store->failure;
}

static void execute(struct store *store, const char *sql)
{
    if (!store->failure)
        check(store, sqlite3_exec(store->database, sql, NULL, NULL, NULL));
}

/* Takes the parameters that `types` lists: a uint64_t for n, a string for s, and a pointer to
 * ProtobufCBinaryData for b. NULL after a failure. */
static sqlite3_stmt *prepare(struct store *store, const char *sql, const char *types, ...)
{
    sqlite3_stmt *statement = NULL;
    if (store->failure ||
        !check(store, sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL)))
        return NULL;
    va_list values;
    va_start(values, types);
    for (int i = 1; *types; i++, types++) {
        if (*types == 'n') {
            sqlite3_bind_int64(statement, i, (int64_t)va_arg(values, uint64_t));
        } else if (*types == 's') {
            sqlite3_bind_text(statement, i, va_arg(values, const char *), -1, SQLITE_STATIC);
        } else {
            const ProtobufCBinaryData *blob = va_arg(values, const ProtobufCBinaryData *);
            sqlite3_bind_blob64(statement, i, blob->data, blob->len, SQLITE_STATIC);
        }
    }
    va_end(values);
    return statement;
}

static bool next_row(struct store *store, sqlite3_stmt *statement)
{
    int result = statement ? sqlite3_step(statement) : SQLITE_DONE;
    return check(store, result) && result == SQLITE_ROW;
}

static uint64_t number_at(sqlite3_stmt *statement, int column)
{
    return (uint64_t)sqlite3_column_int64(statement, column);
}

/* It lasts until the next row. */
static ProtobufCBinaryData blob_at(sqlite3_stmt *statement, int column)
{
    const void *bytes = sqlite3_column_blob(statement, column);
    return (ProtobufCBinaryData){(size_t)sqlite3_column_bytes(statement, column), (uint8_t *)bytes};
}

/* Runs it to its end, and returns the first number that it gives, or 0. */
static uint64_t run(struct store *store, sqlite3_stmt *statement)
{
    bool more = next_row(store, statement);
    uint64_t number = more ? number_at(statement, 0) : 0;
    while (more)
        more = next_row(store, statement);
    sqlite3_finalize(statement);
    return number;
}

#define RUN(store, ...) run(store, prepare(store, __VA_ARGS__))

static uint64_t now_unix_ms(void)
{
    return clock_read(CLOCK_REALTIME) / MILLISECOND;
}

static void check_room(struct store *store)
{
    struct statvfs disk;
    if (statvfs(store->directory, &disk) == 0 && disk.f_blocks &&
        (uint64_t)disk.f_bavail * disk.f_frsize < ROOM_LEFT_FREE)
        refuse(store, SQLITE_FULL, "its disk has less than 16 MiB free");
}

static void close_file(struct store *store)
{
    sqlite3_close(store->database);
    store->database = NULL;
}

static void open_file(struct store *store)
{
    mkdir(store->directory, 0750);
    if (access(store->path, F_OK) != 0)
        check_room(store);
    /* It tells of every user's jobs. SQLite gives its other files the same mode. */
    int fd =
        store->failure ? -1 : open(store->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0640);
    if (fd < 0) {
        refuse(store, SQLITE_CANTOPEN, strerror(errno));
        return;
    }
    close(fd);
    if (!check(store, sqlite3_open_v2(store->path, &store->database, SQLITE_OPEN_READWRITE, NULL)))
        return;
    /* Jobs are waiting for the next daemon, so this one leaves without a checkpoint. */
    sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    execute(store, settings);
    uint64_t format = RUN(store, "PRAGMA user_version", "");
    if (format > FORMAT)
        refuse(store, SQLITE_CANTOPEN, "a later version of Ferry wrote it, so it is left alone");
    if (!format)
        execute(store, schema);
    execute(store, "PRAGMA synchronous = NORMAL");
}

static void set_aside(struct store *store)
{
    char from[sizeof store->path + 16], to[sizeof from];
    for (const char *const *suffix = (const char *[]){"", "-wal", NULL}; *suffix; suffix++) {
        snprintf(from, sizeof from, "%s%s", store->path, *suffix);
        snprintf(to, sizeof to, "%s.damaged%s", store->path, *suffix);
        unlink(to);
        rename(from, to);
    }
    error_reword(&store->why, "%s; it is now " HISTORY_FILE ".damaged", store->why.text);
}

/* The statements are fixed, so SQLITE_ERROR means that the tables are not as they were made. */
static bool is_damage(int failure)
{
    return failure == SQLITE_CORRUPT || failure == SQLITE_NOTADB || failure == SQLITE_ERROR;
}

/* Ends a call from outside. Closing the file rolls back what was begun. */
static bool finish(struct store *store, struct error *why)
{
    int failure = store->failure;
    if (!failure)
        return true;
    close_file(store);
    if (is_damage(failure))
        set_aside(store);
    *why = store->why;
    store->failure = 0;
    return false;
}

/* A job's totals dip while it tells a new daemon of its connections, so only a rise counts. */
static void count_job(struct store *store, uint64_t key, const Ferry__Job *job)
{
    const Ferry__Traffic *now = job->traffic;
    if (!now || !*job->user)
        return;
    uint64_t totals[] = {now->bytes_sent, now->bytes_received, now->messages_sent,
                         now->messages_received};
    uint64_t rises[COUNT_OF(totals)];
    sqlite3_stmt *before = prepare(store, "SELECT * FROM counted WHERE key = ?", "n", key);
    bool is_known = next_row(store, before);
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        uint64_t counted = is_known ? number_at(before, (int)i + 1) : 0;
        rises[i] = totals[i] > counted && totals[i] <= INT64_MAX ? totals[i] - counted : 0;
        totals[i] = counted + rises[i];
    }
    sqlite3_finalize(before);
    RUN(store, "INSERT OR REPLACE INTO counted VALUES (?, ?, ?, ?, ?)", "nnnnn", key, totals[0],
        totals[1], totals[2], totals[3]);
    for (int of_class = 0; of_class <= !!*job->job_class; of_class++)
        RUN(store,
            "INSERT INTO accounts VALUES (?, ?, ?, ?, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (kind, name, "
            "uid)"
            " DO UPDATE SET processes = processes + ?5, bytes_sent = bytes_sent + ?6,"
            " bytes_received = bytes_received + ?7, messages_sent = messages_sent + ?8,"
            " messages_received = messages_received + ?9",
            "ssnnnnnnn", of_class ? "class" : "user", of_class ? job->job_class : job->user,
            of_class ? UINT64_MAX : (uint64_t)job->uid, job->started_unix_ms, (uint64_t)!is_known,
            rises[0], rises[1], rises[2], rises[3]);
}

static void put_job(struct store *store, const struct row *row, const Ferry__Job *job)
{
    count_job(store, row->key, job);
    RUN(store, "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", "nnnnssssnb",
        row->key, row->plugin_key, job->id, (uint64_t)job->uid, job->slurm_job, job->pod, job->tag,
        job->outcome, job->ended_unix_ms ?: now_unix_ms(), &row->message);
    RUN(store, "UPDATE daemon SET last_job_id = max(last_job_id, ?)", "n", job->id);
}

static void put_row(struct store *store, const struct row *row)
{
    struct scratch scratch = {0};
    const void *message = scratch_unpack(
        &scratch, row->is_job ? &ferry__job__descriptor : &ferry__event__descriptor, row->message);
    const Ferry__Event *event = message;
    if (message && row->is_job)
        put_job(store, row, message);
    else if (message)
        RUN(store, "INSERT INTO events VALUES (?, ?, ?, ?)", "nnsb", event->unix_ms, event->job,
            event->kind, &row->message);
    scratch_clear(&scratch);
}

/* A job that was running counts as ended until it comes back. */
static void read_unfinished(struct store *store, struct scratch *scratch, struct remains *left)
{
    struct list running = {0};
    sqlite3_stmt *rows =
        prepare(store,
                "SELECT key, plugin_key, seen_unix_ms, message FROM jobs WHERE " UNFINISHED
                " ORDER BY outcome = '' DESC, seen_unix_ms DESC LIMIT 4096",
                "");
    while (next_row(store, rows)) {
        Ferry__Job *job = scratch_unpack(scratch, &ferry__job__descriptor, blob_at(rows, 3));
        if (!job)
            continue;
        bool was_running = !*job->outcome;
        if (was_running) {
            job->state = (char *)"ended";
            job->outcome = (char *)"unknown";
            job->ended_unix_ms = number_at(rows, 2);
        }
        struct row *row = scratch_alloc(scratch, 2, sizeof *row);
        row[0] = row[1] = (struct row){.is_job = true,
                                       .message = scratch_pack(scratch, &job->base),
                                       .key = number_at(rows, 0),
                                       .plugin_key = number_at(rows, 1)};
        list_append(&left->jobs, &row[0].in_batch);
        if (was_running)
            list_append(&running, &row[1].in_batch);
    }
    sqlite3_finalize(rows);
    LIST_EACH (struct row, row, &running, in_batch)
        put_row(store, row);
}

static void take_over(struct store *store, struct scratch *scratch, struct remains *left)
{
    open_file(store);
    execute(store, "BEGIN");
    left->crashed = RUN(store, "SELECT running FROM daemon", "");
    left->written_unix_ms = RUN(store, "SELECT written_unix_ms FROM daemon", "");
    left->last_job_id = RUN(store, "SELECT last_job_id FROM daemon", "");
    read_unfinished(store, scratch, left);
    RUN(store, "UPDATE daemon SET running = 1, written_unix_ms = ?", "n", now_unix_ms());
    execute(store, "COMMIT");
}

bool store_open(struct store *store, struct scratch *scratch, struct remains *left,
                struct error *why)
{
    take_over(store, scratch, left);
    if (is_damage(store->failure)) {
        *left = (struct remains){0};
        finish(store, &left->damage);
        take_over(store, scratch, left);
    }
    return finish(store, why);
}

static uint64_t bytes_in_use(struct store *store)
{
    return RUN(store,
               "SELECT (page_count - freelist_count) * page_size"
               " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
               "");
}

/* Deletes the oldest tenth of each table until there is room for the WAL beside the file. */
static void prune(struct store *store)
{
    bool shrinks = false;
    for (int deleted = 1; deleted && bytes_in_use(store) > store->size / 8 * 5; shrinks = true) {
        int before = sqlite3_total_changes(store->database);
        execute(store, "DELETE FROM events WHERE rowid IN (SELECT rowid FROM events ORDER BY rowid"
                       " LIMIT (SELECT count(*) / 10 + 1 FROM events));"
                       "DELETE FROM jobs WHERE rowid IN (SELECT rowid FROM jobs WHERE outcome != ''"
                       " ORDER BY rowid LIMIT (SELECT count(*) / 10 + 1 FROM jobs));"
                       "DELETE FROM counted WHERE key NOT IN (SELECT key FROM jobs);");
        deleted = sqlite3_total_changes(store->database) - before;
    }
    if (shrinks)
        execute(store, "PRAGMA incremental_vacuum");
}

bool store_write(struct store *store, const struct list *rows, bool is_last, struct error *why)
{
    if (!store->database)
        open_file(store);
    check_room(store);
    execute(store, "BEGIN");
    LIST_EACH (struct row, row, rows, in_batch)
        put_row(store, row);
    RUN(store, "UPDATE daemon SET running = ?, written_unix_ms = ?", "nn", (uint64_t)!is_last,
        now_unix_ms());
    prune(store);
    execute(store, "COMMIT");
    return finish(store, why);
}

/* The rows come latest first, and the array has them oldest first. */
static void *read_messages(struct store *store, struct scratch *scratch, sqlite3_stmt *rows,
                           const ProtobufCMessageDescriptor *type, size_t *count, bool *more)
{
    struct found {
        struct found *later;
        void *message;
    } *oldest = NULL;
    for (size_t bytes = 0; next_row(store, rows);) {
        bytes += blob_at(rows, 0).len + sizeof *oldest;
        if (bytes > RECALL_BYTES_MAX) {
            *more = true;
            break;
        }
        struct found *found = scratch_alloc(scratch, 1, sizeof *found);
        *found = (struct found){oldest, scratch_unpack(scratch, type, blob_at(rows, 0))};
        oldest = found->message ? found : oldest;
        *count += found->message != NULL;
    }
    sqlite3_finalize(rows);
    void **messages = scratch_alloc(scratch, *count, sizeof *messages);
    for (void **at = messages; oldest; oldest = oldest->later)
        *at++ = oldest->message;
    return messages;
}

static void read_accounts(struct store *store, struct scratch *scratch, const uid_t *viewer,
                          Ferry__Report *report)
{
    uint64_t most = RUN(store, "SELECT count(*) FROM accounts", "");
    sqlite3_stmt *rows =
        prepare(store, "SELECT * FROM accounts WHERE ? IN (-1, uid) ORDER BY kind DESC, name", "n",
                viewer ? (uint64_t)*viewer : UINT64_MAX);
    report->accounts = scratch_alloc(scratch, most, sizeof(Ferry__Account *));
    while (report->n_accounts < most && next_row(store, rows)) {
        Ferry__Account *account = report->accounts[report->n_accounts++] =
            scratch_message(scratch, &ferry__account__descriptor);
        account->kind =
            scratch_text(scratch, "%s", (const char *)sqlite3_column_text(rows, 0) ?: "");
        account->name =
            scratch_text(scratch, "%s", (const char *)sqlite3_column_text(rows, 1) ?: "");
        account->since_unix_ms = number_at(rows, 3);
        account->processes = number_at(rows, 4);
        account->traffic = scratch_message(scratch, &ferry__traffic__descriptor);
        account->traffic->bytes_sent = number_at(rows, 5);
        account->traffic->bytes_received = number_at(rows, 6);
        account->traffic->messages_sent = number_at(rows, 7);
        account->traffic->messages_received = number_at(rows, 8);
    }
    sqlite3_finalize(rows);
}

bool store_recall(struct store *store, struct scratch *scratch, const Ferry__Recall *request,
                  const uid_t *viewer, ProtobufCBinaryData *packed, struct error *why)
{
    Ferry__Report report = FERRY__REPORT__INIT;
    uint64_t since = request->since_unix_ms < INT64_MAX ? request->since_unix_ms : INT64_MAX;
    bool filters = since || *request->job, more = false;
    if (!store->database)
        open_file(store);
    if (request->jobs)
        report.jobs = read_messages(
            store, scratch,
            prepare(store,
                    "SELECT message FROM jobs WHERE (seen_unix_ms >= ?1 OR outcome = '') "
                    "AND " IS_THE_JOB " AND ?3 IN (-1, uid) ORDER BY rowid DESC LIMIT ?4",
                    "nsnn", since, request->job, viewer ? (uint64_t)*viewer : UINT64_MAX,
                    filters ? UINT64_MAX : (uint64_t)LATEST_JOBS),
            &ferry__job__descriptor, &report.n_jobs, &more);
    if (request->events && !viewer)
        report.events = read_messages(
            store, scratch,
            prepare(store,
                    "SELECT message FROM events WHERE unix_ms >= ?1 AND (?2 = '' OR job IN"
                    " (SELECT id FROM jobs WHERE " IS_THE_JOB ")) ORDER BY rowid DESC LIMIT ?3",
                    "nsn", since, request->job, filters ? UINT64_MAX : (uint64_t)LATEST_EVENTS),
            &ferry__event__descriptor, &report.n_events, &more);
    if (request->accounts)
        read_accounts(store, scratch, viewer, &report);
    report.more = more;
    *packed = scratch_pack(scratch, &report.base);
    return finish(store, why);
}

void store_free(struct store *store)
{
    close_file(store);
    free(store);
}
