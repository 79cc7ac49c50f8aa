#include "tests/bench/free_fabric.h"

#include <stdatomic.h>
#include <string.h>

#include "proto/records.h"
#include "proto/ring.h"

enum {
    EVENTS = 1024,
    PACKETS = 64,
};

static struct fabric fabric;
static struct fabric_domain domain = {&fabric};
static struct fabric_queue queue = {.fabric = &fabric, .wait_fd = -1};
static struct fabric_endpoint endpoint = {&queue};
static struct fabric_mr mr = {.fabric = &fabric};
static struct fabric_route route;
static struct fabric_link link = {.endpoint = &endpoint, .route = &route};

static struct fabric_event events[EVENTS];
static uint64_t packets[PACKETS][FABRIC_PACKET_MAX / sizeof(uint64_t)];
static unsigned added, taken, packets_used;
static enum free_role role;
static atomic_uint lane_awaiting_cts;

static struct fabric_domain *domain_open(struct fabric *unused, const char *holder,
                                         struct error *why)
{
    (void)unused, (void)holder, (void)why;
    return &domain;
}

static struct fabric_mr *mr_open(struct fabric_domain *in, struct fabric_queue *on,
                                 const struct fabric_memory *memory, struct error *why)
{
    (void)in, (void)on, (void)memory, (void)why;
    return &mr;
}

static struct fabric_queue *queue_open(struct fabric *unused, struct error *why)
{
    (void)unused, (void)why;
    return &queue;
}

static struct fabric_endpoint *endpoint_open(struct fabric_queue *on, struct fabric_domain *in,
                                             struct error *why)
{
    (void)on, (void)in, (void)why;
    return &endpoint;
}

static struct fabric_link *link_open(struct fabric_endpoint *on,
                                     const struct fabric_link_options *options,
                                     struct fabric_address *local, struct error *why)
{
    (void)on, (void)options, (void)local, (void)why;
    return &link;
}

static bool link_connect(struct fabric_link *unused, const struct fabric_address *remote,
                         struct error *why)
{
    (void)unused, (void)remote, (void)why;
    return true;
}

static void submit(struct fabric_queue *unused)
{
    (void)unused;
}

static bool arm(struct fabric_queue *unused)
{
    (void)unused;
    return added == taken;
}

static uint32_t add_record(uint8_t *packet, struct record record, const void *body, size_t size)
{
    record.length = (uint16_t)(sizeof record + size);
    memcpy(packet, &record, sizeof record);
    memcpy(packet + sizeof record, body, size);
    return record.length;
}

void free_fabric_announce(uint32_t lane)
{
    lane_awaiting_cts = lane;
}

static uint32_t add_cts(uint8_t *packet, uint32_t lane, uint64_t receive)
{
    static const struct {
        struct record_target target;
        uint64_t key;
    } body = {{.size = FREE_MESSAGE_SIZE, .flags = TARGET_TAKES_INLINE}, 0};
    struct record record = {.type = RECORD_CTS, .index = 1, .lane = lane, .number = receive};
    return add_record(packet, record, &body, sizeof body);
}

static void announce(void)
{
    uint32_t lane = atomic_exchange(&lane_awaiting_cts, 0), length = 0;
    void *packet = packets[packets_used++ % PACKETS];
    for (unsigned receive = 0; receive < RECEIVE_SLOTS; receive++)
        length += add_cts((uint8_t *)packet + length, lane, receive);
    events[added++ % EVENTS] =
        (struct fabric_event){.kind = FABRIC_PACKET, .packet = packet, .length = length};
}

static unsigned poll(struct fabric_queue *unused, struct fabric_event *out, unsigned capacity)
{
    unsigned count = 0;
    (void)unused;
    if (lane_awaiting_cts)
        announce();
    while (count < capacity && taken != added)
        out[count++] = events[taken++ % EVENTS];
    return count;
}

static uint32_t answer_cts(uint8_t *answer, struct record record)
{
    uint32_t name = record.number % IMMEDIATE_RECEIVES * GROUP_MAX;
    events[added++ % EVENTS] = (struct fabric_event){
        .kind = FABRIC_REMOTE_WRITE, .immediate = record.lane << IMMEDIATE_LANE_SHIFT | name};
    record.type = RECORD_HEADER;
    record.index = 0;
    return add_record(answer, record, &(struct record_header){FREE_MESSAGE_SIZE, 1},
                      sizeof(struct record_header));
}

/* Like the engine's receiver: one acknowledgement for a packet, and then the new receives. Small
 * messages need none, since they go eagerly. */
static uint32_t answer_sends(uint8_t *answer, const struct record *last, unsigned count)
{
    uint64_t delivered = last->number + 1;
    bool were_written = last->type == RECORD_HEADER;
    struct record ack = {.type = RECORD_ACK, .lane = last->lane, .number = delivered};
    uint32_t size = add_record(answer, ack, &(struct record_ack){were_written ? delivered : 0},
                               sizeof(struct record_ack));
    for (; were_written && count; count--)
        size += add_cts(answer + size, last->lane, delivered - count + RECEIVE_SLOTS);
    return size;
}

static uint32_t answer_packet(uint8_t *answer, const uint8_t *packet, uint32_t length)
{
    uint32_t size = 0;
    unsigned sends = 0;
    struct record record, last_send = {0};
    for (uint32_t at = 0; at < length; at += record_padded(record.length)) {
        memcpy(&record, packet + at, sizeof record);
        if (record.type == RECORD_CTS) {
            size += answer_cts(answer + size, record);
        } else if (record.type >= RECORD_HEADER) {
            last_send = record;
            sends++;
        }
    }
    return sends ? answer_sends(answer, &last_send, sends) : size;
}

static enum fabric_post send(struct fabric_link *unused, const void *packet, uint32_t length)
{
    (void)unused;
    if (added - taken >= PACKETS / 2)
        return FABRIC_AGAIN;
    void *copy = packets[packets_used++ % PACKETS];
    if (role != PLAYS_NEITHER)
        length = answer_packet(copy, packet, length);
    else
        memcpy(copy, packet, length);
    events[added++ % EVENTS] =
        (struct fabric_event){.kind = FABRIC_PACKET, .packet = copy, .length = length};
    return FABRIC_POSTED;
}

static enum fabric_post write(struct fabric_link *unused, const struct fabric_write *write)
{
    (void)unused;
    if (added - taken > EVENTS - 2)
        return FABRIC_AGAIN;
    if (role == PLAYS_NEITHER)
        events[added++ % EVENTS] =
            (struct fabric_event){.kind = FABRIC_REMOTE_WRITE, .immediate = write->immediate};
    events[added++ % EVENTS] =
        (struct fabric_event){.kind = FABRIC_DONE, .context = write->context};
    return FABRIC_POSTED;
}

/* A benchmark runs once in a process and then exits, so nothing is ever closed. */
static const struct fabric_ops ops = {
    .domain_open = domain_open,
    .mr_open = mr_open,
    .queue_open = queue_open,
    .submit = submit,
    .poll = poll,
    .arm = arm,
    .endpoint_open = endpoint_open,
    .link_open = link_open,
    .link_connect = link_connect,
    .send = send,
    .write = write,
};

struct fabric *free_fabric(enum free_role played)
{
    role = played;
    fabric = (struct fabric){&ops, {.order = ORDER_LL128, .max_write = UINT32_MAX}, -1};
    return &fabric;
}
