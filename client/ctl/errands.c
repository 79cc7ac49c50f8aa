#include "client/ctl/errands.h"

#include <poll.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    /* The daemon gives up on any errand before this. */
    SILENCE_MS = 620 * 1000
};

bool errands_open(struct errands *errands, const struct invocation *call)
{
    struct answer answer;
    /* A daemon that is stuck would otherwise be waited for as long as an errand. */
    bool answers = ask_report(call, QUERY(.status = true), &answer);
    answer_free(&answer);
    *errands = (struct errands){
        .socket = answers ? open_admin_socket(call, &answer) : -1,
        .check = clock_read(CLOCK_REALTIME) ^ (uint64_t)getpid() << 40,
        .reader = {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY}};
    if (errands->socket < 0)
        answer_fail(&answer);
    return errands->socket >= 0;
}

void errands_send(struct errands *errands, const char *address, Ferry__Order order,
                  errand_done *done, void *context)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Errand errand = FERRY__ERRAND__INIT;
    if (errands->count == errands->capacity)
        errands->pending =
            must(reallocarray(errands->pending, errands->capacity = 2 * errands->count + 64,
                              sizeof *errands->pending));
    errands->pending[errand.id = errands->count++] = (struct pending){done, context};
    errands->open++;
    order.check = errands->check;
    errand.address = (char *)address;
    errand.order = &order;
    request.kind_case = FERRY__REQUEST__KIND_ERRAND;
    request.errand = &errand;
    if (!frame_queue(&errands->writer, &request.base, NULL, 0))
        must(NULL);
}

static bool take_reply(struct errands *errands, const Ferry__Reply *reply)
{
    bool is_result = reply->kind_case == FERRY__REPLY__KIND_RESULT;
    if (!is_result || reply->result->id >= errands->count ||
        !errands->pending[reply->result->id].done) {
        complain("%s", reply->kind_case == FERRY__REPLY__KIND_ERROR
                           ? reply->error
                           : "the daemon gave an answer that makes no sense");
        return false;
    }
    struct pending pending = errands->pending[reply->result->id];
    errands->pending[reply->result->id].done = NULL;
    errands->open--;
    pending.done(pending.context, reply->result);
    return true;
}

bool errands_finish(struct errands *errands)
{
    while (errands->open) {
        frame_flush(&errands->writer, errands->socket);
        enum frame_status status = frame_read(&errands->reader, errands->socket);
        struct pollfd ready = {errands->socket,
                               POLLIN | (errands->writer.queued_bytes ? POLLOUT : 0), 0};
        if (status == FRAME_READY) {
            if (!take_reply(errands, (const Ferry__Reply *)errands->reader.frame.message))
                return false;
        } else if (status != FRAME_AGAIN || poll(&ready, 1, SILENCE_MS) == 0) {
            complain("this node's daemon has stopped answering");
            return false;
        }
    }
    errands->count = 0;
    return true;
}

void errands_close(struct errands *errands)
{
    frame_writer_clear(&errands->writer);
    frame_reader_clear(&errands->reader);
    free(errands->pending);
    close(errands->socket);
}
