/* Messages of every shape, from one rank to another. */
#include "tests/integration/scene.h"

enum {
    GROUP = 8,
    WORKERS = 2,
};

static void prepare(void)
{
    /* If a busy machine were taken for a dead rail, bytes would be sent and counted twice. */
    near = FERRYD_NEW(NEAR, "engine.workers=2", "engine.stall=20s");
    far = FERRYD_NEW(FAR, "engine.workers=2", "engine.stall=20s");
    scene_prepare();
}

static void every_size_boundary(void)
{
    /* Inline limits, a packet, stripes and chunks. */
    static const size_t boundaries[] = {1,         8,         128,       220,
                                        512,       4 * KIB,   8 * KIB,   32 * KIB,
                                        128 * KIB, 256 * KIB, 512 * KIB, 1024 * KIB};
    size_t sizes[3 * COUNT(boundaries)];
    for (size_t i = 0; i < COUNT(sizes); i++)
        sizes[i] = boundaries[i / 3] + i % 3 - 1;
    struct stream stream = {.count = COUNT(sizes), .sizes = sizes, .depth = 2};

    uint64_t sent = ferryd_stats(near)->traffic->bytes_sent;
    uint64_t received = ferryd_stats(far)->traffic->bytes_received;
    scene_stream(near, far, &stream, NULL);
    assert_int_equal(ferryd_stats(near)->traffic->bytes_sent - sent, stream_bytes(&stream));
    assert_int_equal(ferryd_stats(far)->traffic->bytes_received - received, stream_bytes(&stream));
}

static void many_of_random_sizes_with_a_full_ring(void)
{
    struct stream stream = {.seed = 1,
                            .count = scaled(3000, 300),
                            .size_max = scaled(512, 32) * KIB,
                            .depth = NET_REQUESTS_MAX};
    scene_stream(near, far, &stream, NULL);
}

static void both_ends_on_one_daemon(void)
{
    scene_stream(near, near, &(struct stream){.seed = 2, .count = 40, .size_max = 256 * KIB}, NULL);
}

static void one_message_of_a_gibibyte(void)
{
    scene_stream(near, far,
                 &(struct stream){.count = 1, .sizes = &(size_t){NET_MESSAGE_MAX}, .depth = 1},
                 NULL);
}

static const char *needs_speed(void)
{
    return needs_tcp() ? needs_tcp() : needs_no_sanitizer();
}

static void every_worker_carries_its_share(void)
{
    const size_t sizes[] = {scaled(20, 2) * MIB, MIB};
    struct stream stream = {.count = COUNT(sizes), .sizes = sizes, .depth = 1};
    uint64_t before[WORKERS], total = 0;
    assert_int_equal(ferryd_stats(near)->n_worker_bytes, WORKERS);
    memcpy(before, ferryd_stats(near)->worker_bytes, sizeof before);
    scene_stream(near, far, &stream, NULL);
    for (unsigned worker = 0; worker < WORKERS; worker++) {
        uint64_t carried = ferryd_stats(near)->worker_bytes[worker] - before[worker];
        CHECK(carried >= stream_bytes(&stream) / WORKERS / 2);
        total += carried;
    }
    assert_int_equal(total, stream_bytes(&stream));
}

/* A full ring of groups. The messages are empty, inline or written, at odd addresses. */
enum {
    GROUPED = NET_REQUESTS_MAX * GROUP,
    MEMBER_ROOM = 9001,
};

static struct buffer member(const struct buffer *buffer, unsigned group, unsigned tag, bool whole)
{
    static const size_t sizes[] = {0, 1, 40, 700, 5000, MEMBER_ROOM, 0};
    unsigned number = group * GROUP + tag;
    return buffer_part(buffer, number * MEMBER_ROOM,
                       whole ? MEMBER_ROOM : sizes[number % COUNT(sizes)]);
}

static void send_tag_by_tag(void *sender)
{
    void *requests[GROUPED];
    struct buffer buffer = buffer_new(sender, &shared_memory, GROUPED * MEMBER_ROOM);
    for (unsigned i = 0; i < GROUPED; i++) {
        unsigned group = i % NET_REQUESTS_MAX, tag = GROUP - 1 - i / NET_REQUESTS_MAX;
        struct buffer message = member(&buffer, group, tag, false);
        buffer_fill(&message, pattern_seed(tag, group));
        requests[i] = job_send(sender, &message, (int)tag);
        if (i == GROUPED / 2)
            partner_meet();
    }
    for (unsigned i = 0; i < GROUPED; i++)
        job_wait(requests[i]);
    buffer_free(&buffer);
}

static void receive_in_groups(void *receiver)
{
    void *requests[NET_REQUESTS_MAX];
    struct buffer buffer = buffer_new(receiver, &shared_memory, GROUPED * MEMBER_ROOM),
                  rooms[GROUP];
    int tags[GROUP], sizes[GROUP];
    partner_meet();
    for (unsigned group = 0; group < NET_REQUESTS_MAX; group++) {
        for (unsigned i = 0; i < GROUP; i++) {
            tags[i] = (int)((i + group) % GROUP);
            rooms[i] = member(&buffer, group, (unsigned)tags[i], true);
        }
        OK(job_try_receive(receiver, GROUP, rooms, tags, &requests[group]));
    }
    for (unsigned group = 0; group < NET_REQUESTS_MAX; group++) {
        OK(job_try_wait(requests[group], sizes));
        for (unsigned i = 0; i < GROUP; i++) {
            unsigned tag = (i + group) % GROUP;
            struct buffer message = member(&buffer, group, tag, false);
            struct buffer room = member(&buffer, group, tag, true);
            struct buffer rest = buffer_part(&room, message.size, room.size - message.size);
            assert_int_equal(sizes[i], message.size);
            buffer_check(&message, pattern_seed(tag, group));
            CHECK(buffer_is_all(&rest, 0));
        }
    }
    buffer_free(&buffer);
}

static void tags_pick_buffers_in_groups_of_eight(void)
{
    scene_run(send_tag_by_tag, receive_in_groups);
}

/* More than the ring has slots. */
static const struct stream overtaking = {.seed = 3, .count = 600, .size_max = 6 * KIB};

static void hold_one_send(void *sender)
{
    struct buffer held = buffer_new(sender, &shared_memory, 100);
    buffer_fill(&held, 77);
    void *request = job_send(sender, &held, -5);
    OK(stream_send(sender, &overtaking));
    CHECK(!job_is_done(request));
    partner_meet();
    assert_int_equal(job_wait(request), held.size);
    buffer_free(&held);
}

static void ask_for_it_last(void *receiver)
{
    OK(stream_receive(receiver, &overtaking));
    partner_meet();
    struct buffer held = buffer_new(receiver, &shared_memory, 100);
    assert_int_equal(job_wait(job_receive(receiver, &held, -5)), held.size);
    buffer_check(&held, 77);
    buffer_free(&held);
}

static void a_send_that_waits_for_its_tag_holds_up_no_other(void)
{
    scene_run(hold_one_send, ask_for_it_last);
}

static void send_nothing_twice(void *sender)
{
    struct buffer other = buffer_new(sender, &shared_memory, 64);
    assert_int_equal(job_wait(job_send(sender, &(struct buffer){0}, 0)), 0);
    /* NCCL before 2.24 may pass any registration, and any address. */
    struct buffer unrelated = {.address = (uint8_t *)16, .region = other.region};
    assert_int_equal(job_wait(job_send(sender, &unrelated, 0)), 0);
    buffer_free(&other);
}

static void receive_nothing_twice(void *receiver)
{
    struct buffer room = buffer_new(receiver, &shared_memory, 64);
    assert_int_equal(job_wait(job_receive(receiver, &(struct buffer){0}, 0)), 0);
    void *request = NET_OPTIONAL_COMPLETION;
    OK(plugin_irecv(&job, receiver, 1, (void *[]){room.address}, &room.size, (int[]){0},
                    &room.region, &request));
    CHECK(request && request != NET_OPTIONAL_COMPLETION);
    assert_int_equal(job_wait(request), 0);
    CHECK(buffer_is_all(&room, 0));
    buffer_free(&room);
}

static void empty_messages_touch_no_memory(void)
{
    scene_run(send_nothing_twice, receive_nothing_twice);
}

static size_t room_size, send_size;

static void send_too_much(void *sender)
{
    struct buffer message = buffer_new(sender, &shared_memory, send_size);
    struct buffer first = buffer_part(&message, 0, 0), last = buffer_part(&message, 0, 1);
    memset(message.bytes, 1, message.size);
    /* After one ordinary message, small ones go ahead of their receives. */
    job_wait(job_send(sender, &first, 0));
    void *request = job_send(sender, &message, 0), *next = job_send(sender, &last, 0);
    partner_meet();
    assert_int_equal(job_wait(request), room_size);
    assert_int_equal(job_wait(next), 1);
    buffer_free(&message);
}

static void receive_too_little(void *receiver)
{
    struct buffer buffer = buffer_new(receiver, &shared_memory, send_size);
    struct buffer room = buffer_part(&buffer, 0, room_size);
    struct buffer rest = buffer_part(&buffer, room_size, send_size - room_size);
    job_wait(job_receive(receiver, &room, 0));
    partner_meet();
    assert_int_equal(job_wait(job_receive(receiver, &room, 0)), room_size);
    CHECK(!room_size || buffer_is_all(&room, 1));
    CHECK(buffer_is_all(&rest, 0));
    assert_int_equal(job_wait(job_receive(receiver, &rest, 0)), 1);
    buffer_free(&buffer);
}

static void a_send_larger_than_its_receive_is_truncated_and_counted(void)
{
    static const size_t sizes[][2] = {
        {0, 8}, {64, 65}, {64, MIB}, {64 * KIB, 64 * KIB + 1}, {128 * KIB + 3, 2 * MIB}};
    uint64_t before = ferryd_stats(near)->truncated_sends;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        room_size = sizes[i][0];
        send_size = sizes[i][1];
        scene_run(send_too_much, receive_too_little);
    }
    assert_int_equal(ferryd_stats(near)->truncated_sends - before, COUNT(sizes));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_size_boundary),
        CASE(many_of_random_sizes_with_a_full_ring),
        CASE(both_ends_on_one_daemon),
        CASE_IF(one_message_of_a_gibibyte, needs_speed),
        CASE(every_worker_carries_its_share),
        CASE(tags_pick_buffers_in_groups_of_eight),
        CASE(a_send_that_waits_for_its_tag_holds_up_no_other),
        CASE(empty_messages_touch_no_memory),
        CASE(a_send_larger_than_its_receive_is_truncated_and_counted),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
