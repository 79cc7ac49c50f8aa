#include "tests/simulation/channel.h"

#include "tests/simulation/machine.h"

struct channel *channel_pair(void)
{
    struct channel *ends = world_alloc(2 * sizeof *ends);
    ends[0].other = &ends[1];
    ends[1].other = &ends[0];
    return ends;
}

static struct parcel *post(struct channel *to, size_t size, uint64_t delay)
{
    struct parcel *parcel = world_alloc(sizeof *parcel + size);
    parcel->size = size;
    parcel->due = world.now + delay;
    list_append(&to->inbox, &parcel->in_inbox);
    if (to->reader)
        timer_set(to->reader, parcel->due);
    return parcel;
}

static uint64_t latency(void)
{
    return pick_scale(5 * MICROSECOND, one_in(30) ? 5 * MILLISECOND : 200 * MICROSECOND);
}

struct parcel *channel_put(struct channel *channel, const ProtobufCMessage *message)
{
    require(!channel->closed, "a message is sent on a wire that was hung up");
    if (channel->other->closed)
        return NULL;
    size_t size = protobuf_c_message_get_packed_size(message);
    struct parcel *parcel = post(channel->other, size, latency());
    protobuf_c_message_pack(message, parcel->bytes);
    return parcel;
}

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

struct parcel *channel_take(struct channel *channel)
{
    if (channel->closed || channel->paused || list_is_empty(&channel->inbox))
        return NULL;
    uint64_t due = LIST_FIRST(&channel->inbox, struct parcel, in_inbox)->due;
    if (channel->machine && channel->other->machine)
        due = later(due,
                    later(channel->machine->cut_off_until, channel->other->machine->cut_off_until));
    if (due <= world.now)
        return LIST_POP(&channel->inbox, struct parcel, in_inbox);
    timer_set(channel->reader, due);
    return NULL;
}

static void *allocate(void *unused, size_t size)
{
    (void)unused;
    return world_alloc(size);
}

static void keep(void *unused, void *memory)
{
    (void)unused, (void)memory;
}

ProtobufCMessage *parcel_open(const struct parcel *parcel, const ProtobufCMessageDescriptor *type)
{
    ProtobufCAllocator allocator = {allocate, keep, NULL};
    ProtobufCMessage *message =
        protobuf_c_message_unpack(type, &allocator, parcel->size, parcel->bytes);
    require(message, "a %s cannot be read", type->name);
    return message;
}

void channel_close(struct channel *channel)
{
    if (!channel->closed)
        post(channel->other, 0, latency())->is_last = true;
    channel->closed = true;
}

void channel_reset(struct channel *channel)
{
    for (int end = 0; end < 2; end++, channel = channel->other) {
        while (!list_is_empty(&channel->inbox) && one_in(2))
            list_remove(channel->inbox.previous);
        post(channel, 0, pick_scale(10 * MICROSECOND, 100 * MILLISECOND))->is_last = true;
    }
}
