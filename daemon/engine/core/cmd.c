#include "daemon/engine/core/cmd.h"

static void run_cmd(struct message *message)
{
    struct worker_cmd *cmd = CONTAINER_OF(message, struct worker_cmd, message);
    cmd->handle(cmd);
}

void cmd_submit(struct engine *engine, unsigned worker, const struct worker_cmd *cmd,
                struct completion *completion)
{
    struct worker_cmd *sent = alloc_copy(cmd, sizeof *cmd);
    sent->worker = engine->workers[worker];
    sent->completion = completion;
    completion->pending++;
    mailbox_post(&sent->worker->mailbox, &sent->message, run_cmd);
}

void cmd_submit_to_all(struct engine *engine, const struct worker_cmd *cmd,
                       struct completion *completion)
{
    for (unsigned worker = 0; worker < engine->options.worker_count; worker++)
        cmd_submit(engine, worker, cmd, completion);
}

static void take_result(struct message *message)
{
    struct worker_cmd *cmd = CONTAINER_OF(message, struct worker_cmd, message);
    struct completion *completion = cmd->completion;
    if (cmd->why.code && !completion->failed) {
        completion->failed = true;
        completion->why = cmd->why;
    }
    free(cmd);
    assert(completion->pending > 0);
    if (--completion->pending == 0)
        completion->done(completion);
}

void cmd_finish(struct worker_cmd *cmd)
{
    mailbox_post(cmd->worker->engine->options.control, &cmd->message, take_result);
}
