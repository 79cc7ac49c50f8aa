/* The verbs back end on emulated NICs: memory, requests, failures and limits. */
#include <endian.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/fabric/emulated.h"

#define IB "[gpu 0]\nsocket = 0\n" IB_NIC("a", "")

enum {
    SIZE = 1 << 20,
    OFFSET = (8 << 20) + 0x40,
};

static uint8_t bytes[SIZE];
static const struct fabric_memory on_host = {.address = bytes, .length = SIZE};

/* Its descriptor stays open, as it must for as long as the mr. */
static struct fabric_memory on_gpu(void)
{
    struct fabric_memory memory = dmabuf_memory;
    memory.dmabuf_fd = emu_dmabuf(0, OFFSET + SIZE + 4096 - 0x40);
    return memory;
}

/* From the start of the client's memory to its second half. */
static enum fabric_post write_own(struct client *client, struct fabric_link *link, uint32_t length)
{
    return ops->write(link,
                      &(struct fabric_write){.mr = client->mr,
                                             .length = length,
                                             .immediate = 0x01020304,
                                             .remote_address = client->mr->remote_base + SIZE / 2,
                                             .remote_key = client->mr->key});
}

static struct emu_mr mr_of(const struct client *client)
{
    struct emu_mr mrs[16];
    for (unsigned count = emu_mrs("*", mrs, COUNT_OF(mrs)); count--;)
        if (mrs[count].rkey == client->mr->key)
            return mrs[count];
    fail_msg("the NIC has no such registration");
    abort();
}

static void flush(struct client *client, struct fabric_link *link, uint64_t offset)
{
    unsigned done = client->events[FABRIC_DONE];
    NODE_UNTIL(ops->flush(link, client->mr, offset, NULL) == FABRIC_POSTED);
    NODE_UNTIL(client->events[FABRIC_DONE] > done);
}

TEST(a_dmabuf_is_registered_at_its_offset_and_flushed_by_a_read)
{
    struct client *client = only_client(IB);
    struct fabric_memory memory = on_gpu();
    uint8_t *gpu =
        mmap(NULL, OFFSET + SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory.dmabuf_fd, 0);
    assert_true(node_register(client, &memory));
    assert_int_equal(mr_of(client).offset, OFFSET);
    assert_ptr_equal(client->mr->remote_base, memory.address);

    emu_set("*", "gpu_lag=forever");
    gpu[OFFSET] = 42;
    write_own(client, must(node_connect(client, client), &why), 128);
    NODE_UNTIL(client->events[FABRIC_REMOTE_WRITE] && client->events[FABRIC_DONE]);
    assert_int_equal(newest_writer()->recent[0].imm_data, htobe32(0x01020304));
    assert_int_equal(gpu[OFFSET + SIZE / 2], 0);
    flush(client, client->links[1], 256);
    assert_int_equal(gpu[OFFSET + SIZE / 2], 42);
    assert_int_equal(queue_pair(0)->attr.dest_qp_num, queue_pair(0)->qp_num);
    assert_int_equal(queue_pair(0)->recent[0].remote_address, client->mr->remote_base + 256);

    emu_set("*", "fail_request=1:%d", IBV_WC_REM_ACCESS_ERR);
    flush(client, client->links[1], 256);
    assert_int_equal(client->failed, 1);
    assert_int_equal(client->events[FABRIC_BROKEN], 1);
}

TEST(a_link_may_close_while_its_flush_is_being_prepared)
{
    struct client *client = only_client(IB);
    node_register(client, &on_host);
    must(node_connect(client, client), &why);
    assert_int_equal(ops->flush(client->links[1], client->mr, 0, NULL), FABRIC_AGAIN);
    node_close_newest_link(client);
    assert_int_equal(emu_count("*", "qps"), 1);
}

TEST(ordering_is_relaxed_unless_the_node_forbids_it)
{
    node_build(IB);
    for (int allowed = 0; allowed < 2; allowed++) {
        options.relaxed_ordering = allowed;
        node_discover();
        struct client *client = node_client(0, "pid 7");
        assert_true(node_register(client, &on_host));
        assert_int_equal(!!(mr_of(client).access & IBV_ACCESS_RELAXED_ORDERING), allowed);
    }
}

TEST(failed_registrations_say_what_is_missing)
{
    struct client *client = only_client(IB);
    struct fabric_memory memory = on_gpu();
    assert_true(ops->probe_dmabuf(client->domain, &why));
    emu_set("*", "dmabuf=off fail.reg_mr=EFAULT");
    assert_false(ops->probe_dmabuf(client->domain, &why));
    assert_false(node_register(client, &memory));
    assert_says(why.text, "no dma-buf support");
    assert_false(
        node_register(client, &(struct fabric_memory){FABRIC_MEMORY_CUDA, bytes, .length = SIZE}));
    assert_says(why.text, "peer-memory");

    struct rlimit before;
    getrlimit(RLIMIT_MEMLOCK, &before);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, before.rlim_max}), 0);
    emu_set("*", "fail.reg_mr=ENOMEM");
    assert_false(node_register(client, &on_host));
    setrlimit(RLIMIT_MEMLOCK, &before);
    assert_says(why.text, "1048576 bytes of host memory");
    assert_says(why.text, "limit is 65536 bytes");
}

TEST(a_batch_rings_once_and_signals_only_its_last)
{
    struct client *client = only_client(IB "max_inline = 100\n");
    struct fabric_link *link = must(node_connect(client, client), &why);
    node_register(client, &on_host);
    ops->send(link, bytes, 96);
    ops->send(link, bytes, 200);
    for (int i = 0; i < 8; i++)
        write_own(client, link, 128);
    NODE_UNTIL(client->events[FABRIC_DONE] == 8);
    const struct emu_qp *qp = newest_writer();
    assert_int_equal(qp->doorbells, 1);
    for (unsigned i = 0; i < 10; i++)
        assert_int_equal(qp->recent[i].send_flags, i == 0   ? IBV_SEND_INLINE
                                                   : i == 9 ? IBV_SEND_SIGNALED
                                                            : 0);
}

/* The bytes that went in plain writes, of one write of 8 KiB and a longer one. */
static uint64_t routable_bytes(unsigned nic, enum adaptive_routing setting)
{
    options.adaptive_routing = setting;
    options.include.count = 1;
    options.include.names[0][0] = nic ? 'b' : 'a';
    node_discover();
    struct client *client = node_client(nic, "pid 7");
    struct fabric_link *link = must(node_connect(client, client), &why);
    node_register(client, &on_host);
    emu_set("*", "zero_counters shuffle=on");
    write_own(client, link, 8192);
    write_own(client, link, 8193);
    NODE_UNTIL(client->events[FABRIC_REMOTE_WRITE] == 2 && client->events[FABRIC_DONE] == 2);
    return emu_count("*", "write_bytes");
}

TEST(long_writes_can_be_routed_adaptively)
{
    node_build(IB ROCE_NIC("b", ""));
    assert_int_equal(routable_bytes(0, ADAPTIVE_ROUTING_AUTO), 8193);
    assert_int_equal(routable_bytes(0, ADAPTIVE_ROUTING_OFF), 0);
    assert_int_equal(routable_bytes(1, ADAPTIVE_ROUTING_AUTO), 0);
    assert_int_equal(routable_bytes(1, ADAPTIVE_ROUTING_ON), 8193);
}

/* Of 32 writes the tenth fails, and the rest are flushed. */
static struct client *fail_writes(const struct fabric_memory *memory, enum ibv_wc_status status)
{
    struct client *client = node_client(0, "pid 7");
    struct fabric_link *link = must(node_connect(client, client), &why);
    node_register(client, memory);
    emu_set("*", "fail_request=10:%d", status);
    for (int i = 0; i < 32; i++)
        write_own(client, link, 128);
    NODE_UNTIL(client->events[FABRIC_DONE] == 32);
    assert_int_equal(client->failed, 23);
    assert_int_equal(client->events[FABRIC_BROKEN], 1);
    assert_int_equal(client->events[FABRIC_REMOTE_WRITE], 9);
    return client;
}

TEST(the_first_error_is_reported_once_with_its_likely_cause)
{
    only_client("[gpu 0]\nsocket = 0\n" ROCE_NIC("a", ""));
    struct client *client = fail_writes(&on_host, IBV_WC_RETRY_EXC_ERR);
    assert_true(client->unreachable);
    assert_says(client->error.text, "a: a write to 10.100.0.1 failed with status 12");

    struct fabric_memory memory = on_gpu();
    client = fail_writes(&memory, IBV_WC_LOC_PROT_ERR);
    assert_false(client->unreachable);
    assert_says(client->error.text, "status 4 (local protection error), vendor code");
    assert_says(client->error.text, ": PCIe ACS");
    assert_null(strstr(fail_writes(&on_host, IBV_WC_LOC_PROT_ERR)->error.text, "ACS"));
}

TEST(the_completion_queue_is_never_promised_more_than_it_holds)
{
    struct client *client = only_client(IB "max_cqe = 600\n");
    struct fabric_link *links[4];
    node_register(client, &on_host);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        links[i] = must(node_connect(client, client), &why);
    unsigned posted = 0;
    for (size_t i = 0; i < COUNT_OF(links); i++)
        while (node_write(client, links[i], 0) == FABRIC_POSTED)
            posted++;
    assert_in_range(posted, 129, 600 - 256);
    /* Every one fails, and so takes an entry. */
    NODE_UNTIL(client->events[FABRIC_DONE] == posted);
    assert_null(ops->endpoint_open(client->queue, client->domain, &why));
    assert_says(why.text, "completion queue");
}

TEST(shared_receives_grow_with_the_links)
{
    struct client *writer = only_client(IB), *target = node_client(0, "pid 8");
    for (unsigned links = 1; links <= 60; links++) {
        must(node_connect(writer, target), &why);
        assert_in_range(queue_pair(0)->srq_receives, 16 * links, 16 * links + 256);
    }
}

TEST(a_closing_link_gives_back_the_receives_that_it_holds)
{
    struct client *writer = only_client(IB "srq_prefetch = 8\nflush_delay = 10ms\n");
    struct client *target = node_client(0, "pid 8");
    must(node_connect(writer, target), &why);
    for (unsigned round = 1; round <= 5; round++) {
        ops->send(must(node_connect(writer, target), &why), bytes, 8);
        NODE_UNTIL(target->events[FABRIC_PACKET] == round);
        node_close_newest_link(target);
        node_close_newest_link(writer);
    }
    assert_int_equal(emu_count("*", "lost_receives"), 0);
    NODE_UNTIL(queue_pair(0)->srq_receives == 256);
}

TEST(resources_that_run_out_name_their_holders)
{
    struct client *modest = only_client(IB "max_qp = 8\nmax_pd = 2\n");
    struct client *greedy = node_client(0, "pid 8");
    must(node_connect(modest, modest), &why);
    while (node_link(greedy, FABRIC_WRITER, -1))
        continue;
    assert_says(why.text, "cannot create a queue pair");
    assert_says(why.text, "ferryd: 8, 6 for pid 8, 2 for pid 7");
    assert_null(ops->domain_open(modest->fabric, "pid 9", &why));
    assert_says(why.text, "protection domain");

    while (greedy->link_count)
        node_close_newest_link(greedy);
    must(node_connect(modest, modest), &why);
}

TEST(a_link_that_could_not_be_made_can_be_tried_again)
{
    static const char *const commands[] = {"create_cq", "create_srq", "reg_mr", "create_qp",
                                           "modify_qp"};
    struct client *client = only_client(IB);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        emu_set("*", "fail.%s=ENOMEM", commands[i]);
        assert_null(node_link(client, FABRIC_WRITER, -1));
        assert_says(why.text, "Cannot allocate memory");
        emu_set("*", "fail.%s=0", commands[i]);
    }
    ops->send(must(node_connect(client, client), &why), bytes, 1000);
    NODE_UNTIL(client->events[FABRIC_PACKET]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        emulated_test(a_dmabuf_is_registered_at_its_offset_and_flushed_by_a_read),
        emulated_test(a_link_may_close_while_its_flush_is_being_prepared),
        emulated_test(ordering_is_relaxed_unless_the_node_forbids_it),
        emulated_test(failed_registrations_say_what_is_missing),
        emulated_test(a_batch_rings_once_and_signals_only_its_last),
        emulated_test(long_writes_can_be_routed_adaptively),
        emulated_test(the_first_error_is_reported_once_with_its_likely_cause),
        emulated_test(the_completion_queue_is_never_promised_more_than_it_holds),
        emulated_test(shared_receives_grow_with_the_links),
        emulated_test(a_closing_link_gives_back_the_receives_that_it_holds),
        emulated_test(resources_that_run_out_name_their_holders),
        emulated_test(a_link_that_could_not_be_made_can_be_tried_again),
    };
    return cmocka_run_group_tests_name("verbs", tests, NULL, NULL);
}
