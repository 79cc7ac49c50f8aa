/* What a rank does with the plugin's tables for one-sided traffic, in the order that NCCL does it.
 * A failure fails the test. One thread. */
#pragma once

#include "client/nccl/gin_abi.h"
#include "tests/integration/gpu_scene.h"

enum {
    CONTEXTS = 3
};

/* Set by gin_start. */
extern const struct gin_table_v13 *gin;

/* One rank of a group. */
struct member {
    void *listener, *group, *set;
    char handle[NET_HANDLE_SIZE];
    unsigned rank;
};

void gin_start(void);
void member_listen(struct member *member, unsigned rank);
void member_connect(struct member *member, struct member *all, unsigned ranks);
/* Starts too. One rank of a pair calls it with 0, and the other with 1. */
struct member member_of_pair(unsigned rank);
void member_close(struct member *member);

/* GPU memory that no other process can import, as NCCL's signal words are. */
extern const struct memory_kind signal_words;

/* It is all zeroes, and its `region` is its handle. */
struct buffer window_new(const struct member *member, const struct memory_kind *kind, size_t size,
                         uint64_t flags);
void window_free(const struct member *member, struct buffer *window);
uint64_t window_word(const struct buffer *window, unsigned index);

/* Both poll with `test` alone, as NCCL sometimes does. */
enum net_result member_try_wait(const struct member *member, void *request);
void member_wait(const struct member *member, void *request);
/* A bare one. */
void *member_signal(const struct member *member, int context, unsigned rank,
                    const struct buffer *words, unsigned index, uint64_t value);
bool member_has_error(const struct member *member);
