#include "daemon/server/recorder.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "daemon/admin/report.h"
#include "daemon/base/alloc.h"
#include "daemon/history/store.h"
#include "daemon/server/channel.h"

/* How often running jobs' totals are saved, and so how much of them a crash can lose. */
#define SAVE_PERIOD (10 * SECOND)
#define OPEN_TIME_MAX SECOND

enum {
    /* While the disk is stuck, rows beyond this are dropped. */
    BATCH_BYTES_MAX = 16 << 20,
    /* So that many jobs ending at once do not hold up the control thread. */
    JOBS_PER_TURN = 64,
};

struct batch {
    struct scratch scratch;
    struct list rows;
    size_t bytes;
    bool has_dropped;
};

struct recall {
    struct list in_recorder;
    /* NULL if it has gone. */
    struct local_client *client;
    uid_t uid;
    bool is_admin;
    Ferry__Recall *request;
    struct scratch scratch;
    ProtobufCBinaryData answer;
    struct error why;
};

struct recorder {
    struct node *node;
    struct batch *filling;
    struct list recalls;
    uint64_t last_event, saved_at;
    bool is_busy, has_opened, is_failing;

    /* While it is busy, the pool owns these. */
    struct work_item item;
    struct store *store;
    struct batch *writing;
    struct recall *recall;
    struct remains remains;
    bool is_last;
    struct error why;
    sem_t opened;
};

static void batch_free(struct batch *batch)
{
    if (batch)
        scratch_clear(&batch->scratch);
    free(batch);
}

static void note(struct recorder *recorder, enum event_kind kind, const char *what, const char *why)
{
    events_add(recorder->node, kind, &(struct event_subject){0}, "%s%s", what, why);
}

static void note_health(struct recorder *recorder)
{
    if (recorder->why.code && !recorder->is_failing)
        note(recorder, EVENT_HISTORY,
             "history is being lost, though traffic is not affected: ", recorder->why.text);
    else if (!recorder->why.code && recorder->is_failing)
        note(recorder, EVENT_HISTORY, "history is being kept again", "");
    recorder->is_failing = recorder->why.code;
}

static void note_crash(struct recorder *recorder)
{
    char when[32];
    struct tm local;
    time_t seconds = (time_t)(recorder->remains.written_unix_ms / 1000);
    if (!localtime_r(&seconds, &local) || !strftime(when, sizeof when, "%F %T", &local))
        *when = '\0';
    note(recorder, EVENT_CRASH,
         "the last daemon crashed or was killed, or the node went down; it was last seen at ",
         when);
}

static void take_remains(struct recorder *recorder)
{
    struct node *node = recorder->node;
    const struct remains *left = &recorder->remains;
    if (recorder->has_opened)
        return;
    recorder->has_opened = true;
    if (left->damage.code)
        note(recorder, EVENT_HISTORY, "the history begins anew: ", left->damage.text);
    note_health(recorder);
    if (left->crashed)
        note_crash(recorder);
    node->last_job_id =
        left->last_job_id > node->last_job_id ? left->last_job_id : node->last_job_id;
    LIST_EACH (struct row, row, &left->jobs, in_batch) {
        struct earlier_job *earlier = NEW(struct earlier_job);
        earlier->key = row->key;
        earlier->plugin_key = row->plugin_key;
        earlier->message = scratch_unpack(&earlier->memory, &ferry__job__descriptor, row->message);
        list_append(&node->earlier_jobs, &earlier->in_node);
        if (!earlier->message || !earlier->key || !earlier->message->id)
            earlier_job_free(earlier);
    }
}

static void open_store(struct work_item *item)
{
    struct recorder *recorder = CONTAINER_OF(item, struct recorder, item);
    store_open(recorder->store, &recorder->writing->scratch, &recorder->remains, &recorder->why);
    sem_post(&recorder->opened);
}

static void become_idle(struct recorder *recorder)
{
    batch_free(recorder->writing);
    recorder->writing = NULL;
    recorder->is_busy = false;
}

static void finish_opening(struct work_item *item)
{
    struct recorder *recorder = CONTAINER_OF(item, struct recorder, item);
    take_remains(recorder);
    become_idle(recorder);
}

static void submit(struct recorder *recorder, void (*work)(struct work_item *),
                   void (*done)(struct work_item *))
{
    recorder->is_busy = true;
    recorder->writing = recorder->filling;
    recorder->filling = NEW(struct batch);
    recorder->item = (struct work_item){work, done, NULL};
    recorder->node->platform->offload(recorder->node->platform, &recorder->item);
}

struct recorder *recorder_start(struct node *node, const char *directory)
{
    if (!node->settings.history.size)
        return NULL;
    struct recorder *recorder = NEW(struct recorder);
    recorder->node = node;
    recorder->filling = NEW(struct batch);
    recorder->store = store_new(directory, node->settings.history.size);
    recorder->saved_at = node_now(node);
    sem_init(&recorder->opened, 0, 0);
    submit(recorder, open_store, finish_opening);

    /* If the disk is slower than this, jobs that come back get new ids. */
    uint64_t share = node->settings.peers.deadline / 4;
    uint64_t latest = clock_read(CLOCK_REALTIME) + (share < OPEN_TIME_MAX ? share : OPEN_TIME_MAX);
    struct timespec until = {(time_t)(latest / SECOND), (long)(latest % SECOND)};
    if (TEMP_FAILURE_RETRY(sem_timedwait(&recorder->opened, &until)) == 0)
        take_remains(recorder);
    return recorder;
}

static void add_row(struct batch *batch, const ProtobufCMessage *message, const struct job *job)
{
    batch->has_dropped |= batch->bytes > BATCH_BYTES_MAX;
    if (batch->has_dropped)
        return;
    struct row *row = scratch_alloc(&batch->scratch, 1, sizeof *row);
    *row = (struct row){.is_job = job,
                        .message = scratch_pack(&batch->scratch, message),
                        .key = job ? job->key : 0,
                        .plugin_key = job ? job->plugin_key : 0};
    batch->bytes += sizeof *row + row->message.len;
    list_append(&batch->rows, &row->in_batch);
}

static void gather(struct recorder *recorder, bool all)
{
    struct node *node = recorder->node;
    if (node_now(node) - recorder->saved_at >= SAVE_PERIOD) {
        LIST_EACH (struct job, job, &node->jobs, in_node)
            if (job->stall.moved_at >= recorder->saved_at - SAVE_PERIOD || job->stall.reported)
                job_note_change(job);
        recorder->saved_at = node_now(node);
    }
    if (list_is_empty(&node->changed_jobs) && recorder->last_event == node->events->last_id)
        return;
    struct report *report = report_new();
    for (unsigned i = 0; (all || i < JOBS_PER_TURN) && !list_is_empty(&node->changed_jobs); i++) {
        const struct job *job = LIST_POP(&node->changed_jobs, struct job, in_changed);
        add_row(recorder->filling, &report_job_in_full(report, job)->base, job);
    }
    report_events(report, node, recorder->last_event);
    recorder->last_event = node->events->last_id;
    for (size_t i = 0; i < report->message.n_events; i++)
        add_row(recorder->filling, &report->message.events[i]->base, NULL);
    report_free(report);
}

static void write_and_recall(struct work_item *item)
{
    struct recorder *recorder = CONTAINER_OF(item, struct recorder, item);
    struct recall *recall = recorder->recall;
    const struct batch *batch = recorder->writing;
    if ((batch->bytes || recorder->is_last) &&
        store_write(recorder->store, &batch->rows, recorder->is_last, &recorder->why))
        recorder->why = (struct error){batch->has_dropped ? ERROR_SYSTEM : ERROR_NONE,
                                       "its disk does not keep up"};
    if (recall)
        store_recall(recorder->store, &recall->scratch, recall->request,
                     recall->is_admin ? NULL : &recall->uid, &recall->answer, &recall->why);
}

static void answer(struct recall *recall)
{
    struct local_client *client = recall->client;
    if (client) {
        local_client_release(client);
        if (recall->why.code)
            local_client_refuse(client, recall->why.text);
        else
            channel_report(client->channel, query_of_answer(client->node, recall->answer));
    }
    scratch_clear(&recall->scratch);
    free(recall);
}

static void finish_batch(struct work_item *item)
{
    struct recorder *recorder = CONTAINER_OF(item, struct recorder, item);
    if (recorder->recall)
        answer(recorder->recall);
    recorder->recall = NULL;
    become_idle(recorder);
    note_health(recorder);
}

void recorder_recall(struct recorder *recorder, struct local_client *client,
                     const Ferry__Recall *request)
{
    if (!recorder) {
        local_client_refuse(client, "history.size is off");
        return;
    }
    struct recall *recall = NEW(struct recall);
    recall->uid = client->uid;
    recall->is_admin = client->is_admin;
    /* So that the totals are those of now, and not of the last save. */
    LIST_EACH (struct job, job, &recorder->node->jobs, in_node)
        if (request->accounts && job->welcomed &&
            (client->is_admin || job->owner.uid == client->uid))
            job_note_change(job);
    recall->request = scratch_keep(&recall->scratch, &request->base);
    local_client_hold(client, &recall->client);
    /* An operator does not queue behind users. */
    (client->is_admin ? list_prepend : list_append)(&recorder->recalls, &recall->in_recorder);
}

/* Goes once round the queue, which keeps its order. */
static void drop_abandoned(struct recorder *recorder)
{
    size_t count = 0;
    LIST_EACH (struct recall, recall, &recorder->recalls, in_recorder)
        count++;
    while (count--) {
        struct recall *recall = LIST_POP(&recorder->recalls, struct recall, in_recorder);
        if (recall->client)
            list_append(&recorder->recalls, &recall->in_recorder);
        else
            answer(recall);
    }
}

bool recorder_run(struct recorder *recorder, bool node_has_stopped)
{
    if (!recorder || recorder->is_last)
        return !recorder || !recorder->is_busy;
    drop_abandoned(recorder);
    bool is_asked = !list_is_empty(&recorder->recalls);
    gather(recorder, node_has_stopped);
    if (recorder->is_busy || !(recorder->filling->bytes || is_asked || node_has_stopped))
        return false;
    recorder->is_last = node_has_stopped && !is_asked;
    if (is_asked && list_is_empty(&recorder->node->changed_jobs))
        recorder->recall = LIST_POP(&recorder->recalls, struct recall, in_recorder);
    submit(recorder, write_and_recall, finish_batch);
    return false;
}

void recorder_free(struct recorder *recorder)
{
    if (!recorder)
        return;
    assert(!recorder->is_busy && list_is_empty(&recorder->recalls));
    batch_free(recorder->filling);
    store_free(recorder->store);
    sem_destroy(&recorder->opened);
    free(recorder);
}
