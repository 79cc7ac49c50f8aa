/* Completions, receives and the error state. Any thread, except where noted. */
#pragma once

#include "tests/nic/fabric/model.h"

void complete(struct cq *cq, const struct completion *entry, bool solicited);
/* Completes the oldest send that is not yet acknowledged. The queue pair's engine. */
void complete_send(struct qp *qp, enum ibv_wc_status status);
/* Fills in the queue pair's number. */
void complete_receive(struct qp *qp, struct ibv_wc wc, bool solicited);
/* False if none is posted. */
bool take_receive(struct qp *qp, struct receive *receive);

void qp_fail(struct qp *qp);
void cq_break(struct cq *cq);
void srq_break(struct srq *srq);
/* Flushes a queue pair in the error state. Returns when there is more to do. Its engine. */
uint64_t qp_flush(struct qp *qp, uint64_t now);
/* Drops all work with no completion, for a reset or its end. The command thread. */
void qp_abandon(struct qp *qp);
