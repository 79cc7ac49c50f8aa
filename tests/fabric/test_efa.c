/* The EFA back end against a fake provider. */
#include "tests/fabric/fake_efa.h"
#include "tests/fabric/node.h"

#define HEADERS FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)

static int set_up(void **state)
{
    int status = node_set_up(state);
    fake_efa_reset();
    return status;
}

static int tear_down(void **state)
{
    int status = node_tear_down(state);
    assert_int_equal(efa.endpoints + efa.others, 0);
    return status;
}

static struct client *first_client(void)
{
    node_discover();
    return node_client(0, "pid 7");
}

TEST(efa_is_found_with_no_settings)
{
    struct client *client = first_client();
    assert_int_equal(found.nics[0].info.kind, NIC_EFA);
    assert_string_equal(client->fabric->traits.backend, "libfabric efa");
    assert_false(client->fabric->traits.cpu_bound || client->fabric->traits.registers_on_worker);
    assert_int_equal(client->queue->wait_fd, -1);
    assert_true(ops->arm(client->queue));
    assert_int_equal(efa.endpoints, 0);

    options.backend = BACKEND_VERBS;
    node_discover();
    assert_says(found.nics[0].unusable.text, "only through libfabric");
}

TEST(only_native_ordered_writes_allow_more_than_simple)
{
    for (int has = 0; has < 4; has++) {
        efa.has_native_writes = has & 1;
        efa.has_ordered_writes = has & 2;
        bool ordered = has == 3 && HEADERS >= FI_VERSION(1, 18);
        struct client *client = first_client();
        must(node_connect(client, client), &why);
        assert_int_equal(client->fabric->traits.order, ordered ? ORDER_LL128 : ORDER_SIMPLE);
        assert_int_equal(efa.ordered_endpoints, ordered ? 2 : 0);
    }
}

TEST(writes_and_flushes_use_descriptors_addresses_and_the_providers_keys)
{
    struct client *client = first_client();
    assert_true(node_register(client, &host_memory));
    assert_int_equal(client->mr->key, 0x222);
    assert_ptr_equal(client->mr->remote_base, host_memory.address);
    node_write(client, must(node_connect(client, client), &why), 4096);
    assert_non_null(efa.posted.descriptor);
    assert_int_equal(efa.posted.local, client->mr->remote_base + 4096);
    assert_int_equal(efa.posted.data, 0x01020304);
    assert_true(efa.posted.flags & FI_REMOTE_CQ_DATA);

    assert_int_equal(ops->flush(client->links[1], client->mr, 256, NULL), FABRIC_POSTED);
    assert_non_null(efa.posted.descriptor);
    assert_int_equal(efa.posted.flags, FI_READ);
    assert_int_equal(efa.posted.remote, client->mr->remote_base + 256);
    ops->endpoint_cancel(client->endpoint);
    node_poll(client);
    assert_int_equal(client->failed, 2);
}

TEST(gpu_memory_is_refused_where_the_library_cannot_take_it)
{
    assert_false(node_register(first_client(), &dmabuf_memory));
    assert_says(why.text, "CUDA");
    efa.has_cuda = true;
    efa.version = FI_VERSION(1, 19);
    assert_false(node_register(first_client(), &dmabuf_memory));
    assert_says(why.text, HEADERS >= FI_VERSION(1, 18) ? "libfabric 1.20" : "libfabric 1.18");
}

#if HEADERS >= FI_VERSION(1, 20)
TEST(gpu_memory_is_registered_with_its_device_and_offset)
{
    efa.has_cuda = true;
    struct client *client = first_client();
    must(node_connect(client, client), &why);
    assert_true(node_register(client, &dmabuf_memory));
    assert_int_equal(efa.registered.fd, 42);
    assert_int_equal(efa.registered.offset, dmabuf_memory.dmabuf_offset);
    assert_int_equal(efa.registered.length, dmabuf_memory.length);
    assert_ptr_equal(efa.registered.address, dmabuf_memory.address);
    assert_int_equal(efa.registered.address, client->mr->remote_base);

    struct fabric_memory imported = dmabuf_memory;
    imported.kind = FABRIC_MEMORY_CUDA;
    assert_true(node_register(client, &imported));
    assert_int_equal(efa.registered.flags, 0);
    assert_int_equal(efa.registered.iface, FI_HMEM_CUDA);
    assert_int_equal(efa.registered.cuda_device, 3);

    efa.registration_error = FI_EOPNOTSUPP;
    assert_false(node_register(client, &dmabuf_memory));
    assert_says(why.text, "no dma-buf support");
}
#endif

static struct client *fail_a_write(int status)
{
    struct client *client = node_client(0, "pid 7");
    node_register(client, &host_memory);
    node_write(client, must(node_connect(client, client), &why), 0);
    efa.cq_error = (struct fi_cq_err_entry){
        .op_context = efa.posted.context, .err = FI_EIO, .prov_errno = status};
    node_poll(client);
    assert_int_equal(client->failed, 1);
    assert_int_equal(client->events[FABRIC_BROKEN], 1);
    return client;
}

TEST(each_status_has_its_own_hint)
{
    node_discover();
    struct client *client = fail_a_write(15);
    assert_true(client->unreachable);
    assert_says(client->error.text, "rdmap0s6: a write to fe80::1 failed");
    assert_says(client->error.text, "security group");
    client = fail_a_write(13);
    assert_true(client->unreachable);
    assert_says(client->error.text, "stopped answering");
    client = fail_a_write(9);
    assert_false(client->unreachable);
    assert_says(client->error.text, "endpoint is gone");
    assert_says(fail_a_write(4242)->error.text, "EFA status 4242");
}

TEST(an_error_with_no_context_reaches_every_link)
{
    for (int on_event_queue = 0; on_event_queue < 2; on_event_queue++) {
        struct client *client = first_client();
        must(node_connect(client, client), &why);
        if (on_event_queue)
            efa.eq_error = (struct fi_eq_err_entry){.err = FI_EIO, .prov_errno = 15};
        else
            efa.cq_error = (struct fi_cq_err_entry){.err = FI_EIO, .prov_errno = 15};
        node_poll(client);
        assert_int_equal(client->events[FABRIC_BROKEN], 2);
        assert_says(client->error.text, "never answered");
    }
}

TEST(the_queue_pair_budget_names_its_holders)
{
    struct client *modest = first_client(), *greedy = node_client(0, "pid 8");
    struct fabric_endpoint *own = greedy->endpoint, *more[256];
    must(node_connect(modest, modest), &why);
    unsigned count = 0;
    for (struct fabric_link *link = modest->links[0]; link; count++) {
        greedy->endpoint = more[count] = ops->endpoint_open(greedy->queue, greedy->domain, &why);
        link = node_link(greedy, FABRIC_WRITER, -1);
        if (link)
            ops->link_close(greedy->links[--greedy->link_count], false);
    }
    assert_int_equal(efa.endpoints, 256);
    assert_says(why.text, "none of its 256 queue pairs");
    assert_says(why.text, "254 for pid 8, 2 for pid 7");
    must(node_connect(modest, modest), &why);

    while (count)
        ops->endpoint_close(more[--count]);
    greedy->endpoint = own;
    assert_int_equal(efa.endpoints, 2);
    efa.queue_pair_limit = 2;
    assert_null(node_link(greedy, FABRIC_WRITER, -1));
    assert_says(why.text, "other programs");
    assert_says(why.text, "2 for pid 7");
}

#define efa_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        efa_test(efa_is_found_with_no_settings),
        efa_test(only_native_ordered_writes_allow_more_than_simple),
        efa_test(writes_and_flushes_use_descriptors_addresses_and_the_providers_keys),
        efa_test(gpu_memory_is_refused_where_the_library_cannot_take_it),
#if HEADERS >= FI_VERSION(1, 20)
        efa_test(gpu_memory_is_registered_with_its_device_and_offset),
#endif
        efa_test(each_status_has_its_own_hint),
        efa_test(an_error_with_no_context_reaches_every_link),
        efa_test(the_queue_pair_budget_names_its_holders),
    };
    return cmocka_run_group_tests_name("efa", tests, NULL, NULL);
}
