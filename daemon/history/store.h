/* The history of jobs and events, in an SQLite file. Every call may block, and they come from one
 * thread at a time. docs/history.md has the format. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "daemon/base/scratch.h"
#include "proto/admin.pb-c.h"

#define HISTORY_FILE "history.db"

struct store;

/* One of the two messages, packed, and what it is looked up by. */
struct row {
    struct list in_batch;
    bool is_job;
    ProtobufCBinaryData message;
    uint64_t key, plugin_key;
};

/* What the last daemon left. */
struct remains {
    /* It did not stop in good order; and when it last wrote. */
    bool crashed;
    uint64_t written_unix_ms, last_job_id;
    /* Rows of the jobs that may come back, the latest first. */
    struct list jobs;
    /* If the file was damaged and has been set aside, why. */
    struct error damage;
};

struct store *store_new(const char *directory, uint64_t size);
bool store_open(struct store *store, struct scratch *scratch, struct remains *left,
                struct error *why);
/* All of the rows or none. `is_last` marks an orderly stop. A file that turns out to be damaged is
 * set aside, and the next call begins another. */
bool store_write(struct store *store, const struct list *rows, bool is_last, struct error *why);
/* A packed Report. `viewer` is NULL for an operator. */
bool store_recall(struct store *store, struct scratch *scratch, const Ferry__Recall *request,
                  const uid_t *viewer, ProtobufCBinaryData *report, struct error *why);
void store_free(struct store *store);
