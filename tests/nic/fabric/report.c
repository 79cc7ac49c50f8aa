#include "tests/nic/fabric/report.h"

#include <json.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/nic/fabric/dmabuf.h"
#include "tests/nic/fabric/firmware.h"

static const char *const counter_names[COUNTERS] = {
    [SEND_REQUESTS] = "send_requests",
    [DOORBELLS] = "doorbells",
    [RECEIVES_POSTED] = "receives_posted",
    [COMPLETIONS] = "completions",
    [SENDS] = "sends",
    [WRITES] = "writes",
    [WRITES_WITH_IMMEDIATE] = "writes_with_immediate",
    [READS] = "reads",
    [SEND_BYTES] = "send_bytes",
    [WRITE_BYTES] = "write_bytes",
    [WRITE_WITH_IMMEDIATE_BYTES] = "write_with_immediate_bytes",
    [GPU_BYTES] = "gpu_bytes",
    [RNR_WAITS] = "rnr_waits",
    [TIMEOUTS] = "timeouts",
    [RETRIES_EXCEEDED] = "retries_exceeded",
    [ACCESS_ERRORS] = "access_errors",
    [LOST_RECEIVES] = "lost_receives",
    [VIOLATIONS] = "violations",
};

static void add_number(json_object *object, const char *name, uint64_t number)
{
    json_object_object_add(object, name, json_object_new_int64((int64_t)number));
}

static json_object *describe_commands(const struct nic *nic)
{
    json_object *commands = json_object_new_object();
    for (enum command command = 0; command < FIRMWARE_COMMANDS; command++) {
        json_object *threads = json_object_new_object();
        LIST_EACH (struct caller, caller, &nic->callers, in_nic)
            if (caller->commands[command])
                add_number(threads, caller->thread, caller->commands[command]);
        json_object_object_add(commands, command_names[command], threads);
    }
    return commands;
}

static json_object *describe_nic(const struct nic *nic)
{
    static const char *const kind_names[KINDS] = {"qps", "mrs", "srqs", "cqs", "ahs", "pds"};
    json_object *object = json_object_new_object();
    uint64_t live[COUNTERS] = {0}, contexts = 0;
    objects_count(nic, live);
    for (enum counter counter = 0; counter < COUNTERS; counter++)
        add_number(object, counter_names[counter], nic->counters[counter] + live[counter]);
    LIST_EACH (struct context, context, &nic->contexts, in_nic)
        contexts++;
    add_number(object, "contexts", contexts);
    for (enum kind kind = 0; kind < KINDS; kind++)
        add_number(object, kind_names[kind], nic->alive[kind]);
    json_object_object_add(object, "commands", describe_commands(nic));
    return object;
}

void report_counters(FILE *out, const char *target)
{
    json_object *all = json_object_new_object();
    EACH_NIC (nic) {
        char name[64];
        snprintf(name, sizeof name, "%u/%s", nic->node, nic->name);
        if (target_has_nic(target, nic))
            json_object_object_add(all, name, describe_nic(nic));
    }
    fprintf(out, "%s\n", json_object_to_json_string_ext(all, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(all);
}

void report_zero(struct nic *nic)
{
    uint64_t live[COUNTERS] = {0};
    objects_count(nic, live);
    for (enum counter counter = 0; counter < COUNTERS; counter++)
        nic->counters[counter] = -live[counter];
    while (!list_is_empty(&nic->callers))
        free(LIST_POP(&nic->callers, struct caller, in_nic));
}

static struct emu_request describe_request(const struct work_request *request)
{
    struct ibv_sge first = request->piece_count ? request->pieces[0] : (struct ibv_sge){0};
    return (struct emu_request){
        request->opcode, request->flags, request->length, request->immediate,
        first.lkey,      first.addr,     request->rkey,   request->remote_address};
}

static void write_qp(FILE *out, const struct object *object)
{
    const struct qp *qp = (const struct qp *)object;
    const struct srq *srq = qp->srq;
    uint64_t posted = qp->sends->posted;
    struct emu_qp entry = {
        .node = nic_of(qp)->node,
        .pid = object->context->pid,
        .qp_num = qp->number,
        .attr = qp->attr,
        .ece_set = qp->ece_set,
        .ece = qp->ece,
        .srq_size = srq ? srq->attr.max_wr : 0,
        .srq_receives = srq ? srq->receives.shared->posted - srq->receives.taken : 0,
        .send_requests = posted,
        .doorbells = qp->sends->doorbells,
        .recent_count = MIN(posted, MIN(qp->sends->size, EMU_RECENT_REQUESTS)),
    };
    memcpy(entry.nic, nic_of(qp)->name, sizeof entry.nic);
    entry.attr.qp_state = qp->sends->state;
    for (unsigned i = 0; i < entry.recent_count; i++)
        entry.recent[i] = describe_request(work_at(qp->sends, posted - entry.recent_count + i));
    fwrite(&entry, sizeof entry, 1, out);
}

static void write_mr(FILE *out, const struct object *object)
{
    const struct mr *mr = (const struct mr *)object;
    struct emu_mr entry = {
        .node = object->context->nic->node,
        .pid = object->context->pid,
        .kind = mr->kind,
        .gpu = mr->dmabuf ? mr->dmabuf->ordinal : -1,
        .access = mr->access,
        .lkey = mr_key(mr, false),
        .rkey = mr_key(mr, true),
        .iova = mr->iova,
        .length = mr->length,
        .offset = mr->dmabuf ? mr->start : 0,
    };
    memcpy(entry.nic, object->context->nic->name, sizeof entry.nic);
    fwrite(&entry, sizeof entry, 1, out);
}

static void write_each(FILE *out, const char *target, enum kind kind, __typeof__(write_qp) *write)
{
    EACH_NIC (nic)
        if (target_has_nic(target, nic))
            LIST_EACH (struct context, context, &nic->contexts, in_nic)
                LIST_EACH (struct object, object, &context->objects[kind], in_context)
                    write(out, object);
}

void report_qps(FILE *out, const char *target)
{
    write_each(out, target, KIND_QP, write_qp);
}

void report_mrs(FILE *out, const char *target)
{
    write_each(out, target, KIND_MR, write_mr);
}
