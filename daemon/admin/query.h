/* Answers operators and Prometheus from the node's state. */
#pragma once

#include "daemon/admin/report.h"

/* With `viewer`, it leaves out what is not that user's. */
struct report *query_answer(struct node *node, const Ferry__Query *query, const uid_t *viewer);
/* Prometheus text, for the caller to free. */
char *query_metrics(struct node *node);
