/* Answers operators and Prometheus from the node's state. The control thread's.
 *
 * An answer may list any number of jobs and connections, so it is built in pieces, between which
 * the node goes on. One that fits a piece shows a single moment. */
#pragma once

#include "daemon/node/local_client.h"

enum {
    /* Jobs and connections. */
    QUERY_PIECE_ITEMS = 256
};

/* An answer under construction. */
struct query;

/* Answers at once and returns NULL, if the request asks only for the status and NICs. A client that
 * is no operator is told only what is its user's. */
struct query *query_begin(const struct local_client *client, const Ferry__Query *request);
/* One whose answer is there already, as a packed Report. */
struct query *query_of_answer(struct node *node, ProtobufCBinaryData report);
/* Builds one piece. True if that was the last. */
bool query_advance(struct query *query);
/* The bytes built so far. */
size_t query_size(const struct query *query);
/* After the last piece: moves the Reply's frame to `writer`. False if memory ran out. */
bool query_finish(struct query *query, struct frame_writer *writer);
void query_free(struct query *query);

/* Prometheus text, for the caller to free. Its size is bounded, so it is one piece. */
char *query_metrics(struct node *node);
