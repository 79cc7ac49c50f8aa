#include "tests/simulation/wire.h"

#include "tests/simulation/machine.h"

struct wire *wire_pair(void)
{
    struct wire *ends = world_alloc(2 * sizeof *ends);
    ends[0].other = &ends[1];
    ends[1].other = &ends[0];
    return ends;
}

static struct parcel *post(struct wire *to, size_t size, uint64_t delay)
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

struct parcel *wire_put(struct wire *wire, const ProtobufCMessage *message)
{
    require(!wire->closed, "a message is sent on a wire that was hung up");
    if (wire->other->closed)
        return NULL;
    size_t size = protobuf_c_message_get_packed_size(message);
    struct parcel *parcel = post(wire->other, size, latency());
    protobuf_c_message_pack(message, parcel->bytes);
    return parcel;
}

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

struct parcel *wire_take(struct wire *wire)
{
    if (wire->closed || wire->paused || list_is_empty(&wire->inbox))
        return NULL;
    uint64_t due = LIST_FIRST(&wire->inbox, struct parcel, in_inbox)->due;
    if (wire->machine && wire->other->machine)
        due = later(due, later(wire->machine->cut_off_until, wire->other->machine->cut_off_until));
    if (due <= world.now)
        return LIST_POP(&wire->inbox, struct parcel, in_inbox);
    timer_set(wire->reader, due);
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

void wire_close(struct wire *wire)
{
    if (!wire->closed)
        post(wire->other, 0, latency())->is_last = true;
    wire->closed = true;
}

void wire_reset(struct wire *wire)
{
    for (int end = 0; end < 2; end++, wire = wire->other) {
        while (!list_is_empty(&wire->inbox) && one_in(2))
            list_remove(wire->inbox.previous);
        post(wire, 0, pick_scale(10 * MICROSECOND, 100 * MILLISECOND))->is_last = true;
    }
}
