/* Registering GPU memory, and the modes, on a fake CUDA driver. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/integration/gpu_scene.h"

static void prepare(void)
{
    near = ferryd_start(with_fake_gpus(FERRYD_NEW(NEAR, "gpu.mode=staged", "gpu.staging=2MiB")));
}

static void (*body)(struct loop loop);

static void run_body(void)
{
    job_start();
    gpu_choose(1);
    struct loop loop = loop_open();
    body(loop);
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void in_a_job(struct ferryd *ferryd, void (*steps)(struct loop loop))
{
    body = steps;
    rank_run(ferryd, run_body);
    ferryd_await_idle(ferryd);
}

static uint64_t imports(void)
{
    return ferryd_stats(own_ferryd())->gpu_imports;
}

static void use_two_ranges(struct loop loop, enum fake_memory kind, unsigned parts,
                           unsigned first_imports, unsigned both_imports)
{
    struct buffer whole = gpu_buffer(kind, 4 * MIB, parts);
    struct buffer from = buffer_part(&whole, MIB - 1001, 100 * KIB);
    struct buffer to = buffer_part(&whole, 2 * MIB - 50003, 100 * KIB);
    OK(buffer_register(&from, loop.sender));
    assert_int_equal(imports(), first_imports);
    OK(buffer_register(&to, loop.receiver));
    assert_int_equal(imports(), both_imports);
    loop_carry(loop, &from, &to);

    memset(from.bytes, 0, from.size);
    memset(to.bytes, 0, to.size);
    CHECK(buffer_is_all(&whole, 0));
    buffer_deregister(&from);
    assert_int_equal(imports(), first_imports);
    buffer_deregister(&to);
    assert_int_equal(imports(), 0);
    if (kind == FAKE_LEGACY)
        assert_int_equal(fake_gpu_mappers((uintptr_t)whole.address), 1);
    buffer_free(&whole);
}

static void use_interior_ranges(struct loop loop)
{
    use_two_ranges(loop, FAKE_LEGACY, 1, 1, 1);
    use_two_ranges(loop, FAKE_VMM, 1, 1, 1);
    use_two_ranges(loop, FAKE_VMM, 4, 2, 3);
}

static void each_allocation_is_imported_once_and_for_no_longer_than_it_is_used(void)
{
    in_a_job(near, use_interior_ranges);
}

static void carry_between_new_buffers(struct loop loop)
{
    struct buffer from = buffer_new(loop.sender, &vmm_memory, 40 * KIB);
    struct buffer to = buffer_new(loop.receiver, &legacy_memory, 40 * KIB);
    loop_carry(loop, &from, &to);
    buffer_free(&from);
    buffer_free(&to);
}

static void refuse(struct loop loop, struct buffer buffer, size_t extra, const char *why)
{
    buffer.size += extra;
    CHECK(buffer_register(&buffer, loop.sender) != NET_SUCCESS && !buffer.region);
    CHECK_SAYS(job_warning(), why);
    assert_int_equal(imports(), 0);
    buffer_free(&buffer);
    carry_between_new_buffers(loop);
}

static void offer_bad_memory(struct loop loop)
{
    refuse(loop, gpu_buffer(FAKE_LEGACY_BAD_HANDLE, MIB, 1), 0, "CUDA_ERROR_INVALID_HANDLE");
    refuse(loop, gpu_buffer(FAKE_VMM_UNSHAREABLE, MIB, 2), 0, "unshareable");
    refuse(loop, gpu_buffer(FAKE_VMM_BAD_FD, MIB, 2), 0, "cannot import");
    refuse(loop, gpu_buffer(FAKE_LEGACY_BAD_SIZE, MIB, 1), 1, "runs past the end");
    refuse(loop, gpu_buffer(FAKE_VMM, MIB, 1), 1, "cannot find the GPU buffer's allocation");
    refuse(loop, gpu_buffer(FAKE_LEGACY, MIB, 2), 0, "several cudaMalloc allocations");
    refuse(loop, gpu_buffer(FAKE_VMM, 250 * 64 * KIB, 250), 0, "more than 249 allocations");
}

static void memory_that_cannot_be_shared_is_refused_and_the_job_goes_on(void)
{
    in_a_job(near, offer_bad_memory);
}

static enum net_result register_with_dmabuf(struct loop loop, struct buffer *buffer,
                                            uint64_t offset, size_t dmabuf_size)
{
    int fd = memfd_create("dmabuf", MFD_CLOEXEC);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)dmabuf_size) == 0);
    buffer->comm = loop.sender;
    enum net_result result = plugin_reg_mr_dmabuf(&job, loop.sender, buffer->address, buffer->size,
                                                  offset, fd, &buffer->region);
    close(fd);
    return result;
}

static void offer_dmabufs(struct loop loop)
{
    struct buffer buffer = gpu_buffer(FAKE_VMM, 60 * MIB, 3);
    CHECK(register_with_dmabuf(loop, &buffer, 8 * MIB, 20 * MIB) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "offset 8388608 and length 62914560");
    CHECK_SAYS(job_warning(), "has 20971520 bytes");
    CHECK(register_with_dmabuf(loop, &buffer, 8 * MIB, 68 * MIB - 1) != NET_SUCCESS);
    CHECK(register_with_dmabuf(loop, &buffer, UINT64_MAX - MIB, 68 * MIB) != NET_SUCCESS);
    OK(register_with_dmabuf(loop, &buffer, 8 * MIB, 68 * MIB));
    struct buffer from = buffer_part(&buffer, 20 * MIB - 1000, 64 * KIB);
    struct buffer to = buffer_part(&buffer, 40 * MIB - 3000, 64 * KIB);
    loop_carry(loop, &from, &to);
    buffer_free(&buffer);
}

static void a_dmabuf_must_hold_its_range(void)
{
    uint64_t before = ferryd_stats(near)->dmabufs_checked;
    in_a_job(near, offer_dmabufs);
    assert_int_equal(ferryd_stats(near)->dmabufs_checked - before, 1);
}

static void register_a_hundred_times(struct loop loop)
{
    carry_between_new_buffers(loop);
    uint64_t fds = ferryd_stats(near)->open_fds;
    for (int round = 0; round < 100; round++)
        carry_between_new_buffers(loop);
    assert_int_equal(imports(), 0);
    AWAIT(ferryd_stats(near)->open_fds <= fds);
}

static void many_rounds_leave_nothing_behind(void)
{
    in_a_job(near, register_a_hundred_times);
}

static void staging_without_a_driver_stops_the_daemon(void)
{
    struct ferryd *ferryd = FERRYD_NEW(NEAR, "gpu.mode=staged");
    /* In case this machine has one. */
    ferryd->environment[0] = "CUDA_VISIBLE_DEVICES=";
    /* meson puts the fake one there. */
    ferryd->environment[1] = "LD_LIBRARY_PATH=";
    ferryd_spawn(ferryd);
    assert_int_equal(ferryd_await_exit(ferryd), 1);
    CHECK_SAYS(ferryd_log(ferryd), "gpu.mode is staged, but");
    CHECK_SAYS(ferryd_log(ferryd), "CUDA driver");
}

static int pointer_support(void)
{
    struct net_properties_v12 device;
    OK(plugin_properties(&job, 0, &device));
    return device.pointer_support;
}

static void expect_host_memory_only(struct loop loop)
{
    struct buffer buffer = gpu_buffer(FAKE_VMM, MIB, 1);
    assert_int_equal(pointer_support(), NET_POINTER_HOST);
    assert_int_equal(buffer_register(&buffer, loop.sender), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "does not take GPU memory");
    buffer_free(&buffer);
}

static void auto_on_tcp_leaves_the_gpu_alone(void)
{
    struct ferryd *ferryd = ferryd_start(with_fake_gpus(FERRYD_NEW(NEAR)));
    in_a_job(ferryd, expect_host_memory_only);
    CHECK(!ferryd_has_loaded(ferryd, "/libcuda.so") && ferryd_has_loaded(near, "/libcuda.so"));
}

/* Soft-RoCE refuses dma-bufs, and takes whatever the CPU can reach as peer memory. */
static void check_trial(struct ferryd *ferryd, bool peer_memory_works)
{
    const Ferry__Report *report = ferryd_report(ferryd);
    const Ferry__Nic *nic = report->nics[0];
    CHECK(nic->usable && nic->gpu_direct == peer_memory_works);
    assert_string_equal(nic->gpu_mechanisms[0]->name, "dmabuf");
    CHECK(!nic->gpu_mechanisms[0]->works);
    CHECK_SAYS(nic->gpu_mechanisms[0]->reason, "dma-buf");
    assert_int_equal(nic->gpu_mechanisms[1]->works, peer_memory_works);
    assert_int_equal(!*nic->gpu_mechanisms[1]->reason, peer_memory_works);
    CHECK(!ferryd_has_loaded(ferryd, "/libcuda.so"));

    char command[256], json[8192] = "";
    snprintf(command, sizeof command,
             BUILD_ROOT "/client/ctl/ferryctl --runtime-dir %s nics --json", ferryd->dir);
    FILE *output = popen(command, "r");
    CHECK(output && fread(json, 1, sizeof json - 1, output) && pclose(output) == 0);
    CHECK_SAYS(json, nic->gpu_mechanisms[0]->reason);
}

static void a_nic_that_fails_the_trial_takes_no_gpu_memory(void)
{
    struct ferryd *ferryd = ferryd_start(with_fake_gpus(FERRYD_NEW(NEAR)));
    check_trial(ferryd, false);
    in_a_job(ferryd, expect_host_memory_only);
}

static void flush_thrice(void *receiver, struct buffer *buffer)
{
    void *flushes[3];
    for (size_t i = 0; i < COUNT(flushes); i++) {
        OK(job.net.iflush(receiver, 1, (void *[]){buffer->address + i}, (int[]){1}, &buffer->region,
                          &flushes[i]));
        CHECK(flushes[i]);
    }
    for (size_t i = 0; i < COUNT(flushes); i++)
        OK(job_try_wait(flushes[i], NULL));
}

static void flush_after_the_sender_has_closed(struct buffer *from, struct buffer *to)
{
    struct loop loop = loop_open();
    loop_carry(loop, from, to);
    void *unmet = job_receive(loop.receiver, &(struct buffer){0}, 0);
    OK(job.net.close_send(loop.sender));
    assert_int_equal(job_try_wait(unmet, NULL), NET_REMOTE_ERROR);
    flush_thrice(loop.receiver, to);
    OK(job.net.close_recv(loop.receiver));
}

static void use_peer_memory(struct loop loop)
{
    assert_int_equal(pointer_support(), NET_POINTER_HOST | NET_POINTER_CUDA);
    CHECK(!getenv("NCCL_PROTO"));
    struct buffer from = buffer_new(loop.sender, &legacy_memory, 600 * KIB);
    struct buffer to = buffer_new(loop.receiver, &vmm_memory, 600 * KIB);
    struct buffer small = buffer_part(&from, 3, 8);
    loop_carry(loop, &small, &to);
    loop_carry(loop, &from, &to);
    flush_thrice(loop.receiver, &to);
    flush_after_the_sender_has_closed(&small, &to);
    assert_int_equal(fake_gpu_copies(), 0);
    buffer_free(&from);
    buffer_free(&to);
}

static void peer_memory_is_written_and_flushed_by_the_nic(void)
{
    struct ferryd *ferryd = with_fake_gpus(FERRYD_NEW(NEAR));
    ferryd->environment[2] = "FAKE_CUDA_PEERMEM=1";
    check_trial(ferryd_start(ferryd), true);
    in_a_job(ferryd, use_peer_memory);
    assert_int_equal(ferryd_stats(ferryd)->ways->gpu_peermem, 2);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(each_allocation_is_imported_once_and_for_no_longer_than_it_is_used),
        CASE(memory_that_cannot_be_shared_is_refused_and_the_job_goes_on),
        CASE(a_dmabuf_must_hold_its_range),
        CASE(many_rounds_leave_nothing_behind),
        CASE(staging_without_a_driver_stops_the_daemon),
        CASE_IF(auto_on_tcp_leaves_the_gpu_alone, needs_tcp),
        CASE_IF(a_nic_that_fails_the_trial_takes_no_gpu_memory, needs_guest),
        CASE_IF(peer_memory_is_written_and_flushed_by_the_nic, needs_guest),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
