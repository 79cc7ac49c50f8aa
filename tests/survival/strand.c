#include "tests/survival/strand.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    DEPTH = 4,
    /* A buffer rests, poisoned, while the others take their turns. */
    SLOTS = 4 * DEPTH,
    GROUP = 3,
    POISON = 0xdb,
    BRIEF_RECEIVES = 3,
    EAGER_POLLS = 3,
    NAP_STEP_US = 200,
    LONGEST_NAP_US = 4000,
};

struct end {
    struct strand *strand;
    bool sends;
    void *comm;
    unsigned group;
    size_t size_max;
    struct buffer buffer;
    /* In receives, since the first connection. */
    uint64_t posted, done, delivered_at;
    void *requests[DEPTH][GROUP];
};

static size_t size_max_of(enum strand_kind kind)
{
    size_t size = kind == STRAND_STRIPED ? 512 * KIB : 32 * KIB;
    /* An emulated machine is slow. */
    return kind == STRAND_INLINE ? 512 : getenv("FERRY_IN_GUEST") ? size / 16 : size;
}

static uint64_t seed_of(const struct end *end, uint64_t receive, unsigned index)
{
    return pattern_seed(end->strand->kind * 2 + end->strand->sending_side, receive * GROUP + index);
}

static struct buffer room_of(const struct end *end, uint64_t receive, unsigned index)
{
    size_t place = receive % SLOTS * end->group + index;
    return buffer_part(&end->buffer, place * end->size_max, end->size_max);
}

static struct buffer message_of(const struct end *end, uint64_t receive, unsigned index)
{
    uint64_t random = seed_of(end, receive, index) * UINT64_C(0x9e3779b97f4a7c15);
    struct buffer message = room_of(end, receive, index);
    size_t most =
        end->strand->kind == STRAND_STRIPED ? end->size_max : end->size_max >> (random >> 61);
    message.size = 1 + (random >> 16) % most;
    if (end->strand->kind == STRAND_LL)
        message.size = (message.size + 7) / 8 * 8;
    return message;
}

/* Data in the low half, and in the high half the flag that says that it has come. */
static uint64_t ll_word(uint64_t receive, size_t place)
{
    return (receive + 1) << 32 | (uint32_t)((receive * 31 + place) * 2654435761U);
}

/* Returns how many flags are up. */
static size_t poll_flags(const struct buffer *message, uint64_t receive)
{
    size_t up = 0;
    for (size_t i = 0; i < message->size / 8; i++) {
        uint64_t word = __atomic_load_n((uint64_t *)message->bytes + i, __ATOMIC_ACQUIRE);
        bool is_up = word >> 32 == ll_word(receive, i) >> 32;
        if (is_up && word != ll_word(receive, i))
            FAIL("a flag is up over wrong data, in word %zu of receive %ju", i, (uintmax_t)receive);
        up += is_up;
    }
    return up;
}

static void check_poison(const struct buffer *room)
{
    if (!buffer_is_all(room, POISON))
        FAIL("a buffer was written past its message, or after its receive had completed");
}

static enum net_result post_sends(struct end *end, void **requests)
{
    enum net_result result = NET_SUCCESS;
    /* Last tag first, so that matching has something to do. */
    for (unsigned i = end->group; i-- && !result;) {
        struct buffer message = message_of(end, end->posted, i);
        if (end->strand->kind != STRAND_LL)
            buffer_fill(&message, seed_of(end, end->posted, i));
        else
            for (size_t word = 0; word < message.size / 8; word++)
                ((uint64_t *)message.bytes)[word] = ll_word(end->posted, word);
        result = job_try_send(end->comm, &message, (int)i, &requests[i]);
    }
    return result;
}

static enum net_result post_receive(struct end *end, void **requests)
{
    static const int tags[GROUP] = {0, 1, 2};
    struct buffer rooms[GROUP];
    for (unsigned i = 0; i < end->group; i++) {
        rooms[i] = room_of(end, end->posted, i);
        check_poison(&rooms[i]);
    }
    end->strand->posted = end->posted + 1;
    return job_try_receive(end->comm, (int)end->group, rooms, tags, requests);
}

/* As in NCCL, flags are read early only if the plugin has not ruled LL out. Where it has, the bytes
 * may come by memcpy, which can store a word's flag before its data. */
static bool may_use_ll(void)
{
    return strcmp(getenv("NCCL_PROTO") ?: "", "Simple") != 0;
}

/* It has no bound, since the test watches for progress. */
static enum net_result await_request(const struct end *end, void *request, int *sizes)
{
    const struct buffer message = message_of(end, end->done, 0);
    for (unsigned polls = 0;; polls++) {
        int done;
        if (end->strand->kind == STRAND_LL && !end->sends && may_use_ll())
            poll_flags(&message, end->done);
        enum net_result result = job.net.test(request, &done, sizes);
        if (result || done)
            return result;
        if (end->strand->rest_us)
            usleep(end->strand->rest_us);
        else if (polls < EAGER_POLLS)
            sched_yield();
        else
            usleep(polls < LONGEST_NAP_US / NAP_STEP_US ? (polls - EAGER_POLLS) * NAP_STEP_US
                                                        : LONGEST_NAP_US);
    }
}

static void take_message(const struct end *end, unsigned index, int size)
{
    struct buffer message = message_of(end, end->done, index);
    assert_int_equal(size, message.size);
    if (end->strand->kind != STRAND_LL)
        buffer_check(&message, seed_of(end, end->done, index));
    else if (poll_flags(&message, end->done) != message.size / 8)
        FAIL("a message of %zu bytes is wrong: not all of its flags are up", message.size);
    memset(message.bytes, POISON, message.size);
}

static void note_delivery(struct end *end)
{
    uint64_t now = clock_now();
    if (end->delivered_at && now - end->delivered_at > end->strand->longest_pause)
        end->strand->longest_pause = now - end->delivered_at;
    end->delivered_at = now;
    end->strand->delivered = end->done;
}

static enum net_result finish_oldest(struct end *end)
{
    enum net_result result = NET_SUCCESS;
    int sizes[GROUP];
    for (unsigned i = 0; i < (end->sends ? end->group : 1) && !result; i++)
        result = await_request(end, end->requests[end->done % DEPTH][i], sizes);
    if (result)
        return result;
    for (unsigned i = 0; i < end->group && !end->sends; i++)
        take_message(end, i, sizes[i]);
    end->done++;
    if (!end->sends)
        note_delivery(end);
    else if (end->strand->rest_us)
        usleep(end->strand->rest_us);
    return NET_SUCCESS;
}

static uint64_t receives_wanted(struct end *end, uint64_t first)
{
    struct strand *strand = end->strand;
    if (strand->kind == STRAND_BRIEF)
        return first + BRIEF_RECEIVES;
    /* The receiver cannot have posted more than this. */
    if (end->sends && strand->stop && !strand->total)
        strand->total = end->posted + DEPTH + 1;
    return strand->total ? strand->total : UINT64_MAX;
}

static enum net_result exchange(struct end *end)
{
    enum net_result result = NET_SUCCESS;
    while (end->strand->kind == STRAND_IDLE && !end->strand->stop)
        usleep(10 * LONGEST_NAP_US);
    for (uint64_t first = end->done; !result && end->done < receives_wanted(end, first);) {
        if (end->posted - end->done == DEPTH || end->posted == receives_wanted(end, first)) {
            result = finish_oldest(end);
            continue;
        }
        result = (end->sends ? post_sends : post_receive)(end, end->requests[end->posted % DEPTH]);
        end->posted++;
    }
    return result;
}

/* NULL when there are to be no more connections. */
static void *connect_once(struct strand *strand, int device, unsigned round)
{
    char handle[NET_HANDLE_SIZE];
    void *sender = NULL;
    AWAIT(strand->listens > round);
    memcpy(handle, strand->handle, sizeof handle);
    if (!round || strand->listens != UINT_MAX)
        OK(job_try_connect(device, handle, &sender));
    return sender;
}

static void *accept_once(struct strand *strand, int device, unsigned round)
{
    void *listener, *receiver;
    if (round && (strand->kind != STRAND_BRIEF || strand->stop)) {
        strand->listens = UINT_MAX;
        return NULL;
    }
    OK(plugin_listen(&job, device, strand->handle, &listener));
    strand->listens++;
    OK(job_try_accept(listener, &receiver));
    OK(job.net.close_listen(listener));
    return receiver;
}

static void note_result(struct strand *strand, enum side side, enum net_result result)
{
    if (result == NET_SUCCESS || strand->failed[side])
        return;
    snprintf(strand->error[side], sizeof strand->error[side], "%s", job_warning());
    strand->failed[side] = true;
}

void strand_run(struct strand *strand, enum side side, int device)
{
    struct end end = {.strand = strand,
                      .sends = side == strand->sending_side,
                      .group = strand->kind == STRAND_GROUPED ? GROUP : 1,
                      .size_max = size_max_of(strand->kind)};
    end.buffer = buffer_allocate(strand->kind == STRAND_SHADOWED ? &private_memory : &shared_memory,
                                 end.size_max * end.group * SLOTS);
    memset(end.buffer.bytes, POISON, end.buffer.size);
    for (unsigned round = 0;
         (end.comm = (end.sends ? connect_once : accept_once)(strand, device, round)); round++) {
        OK(buffer_register(&end.buffer, end.comm));
        strand->connected[side] = true;
        note_result(strand, side, exchange(&end));
        note_result(strand, side, job.net.dereg_mr(end.comm, end.buffer.region));
        note_result(strand, side, (end.sends ? job.net.close_send : job.net.close_recv)(end.comm));
        end.buffer.region = NULL;
        if (strand->failed[side])
            return;
    }
    if (!end.sends)
        check_poison(&end.buffer);
    buffer_free(&end.buffer);
}
