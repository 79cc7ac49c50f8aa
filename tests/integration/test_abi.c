/* The plugin's life in a process: its versions, loading, communicators and misuse. */
#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/scene.h"

static int version;
static const struct stream mixed = {.count = 40, .size_max = 256 * KIB};

static void check_properties(void)
{
    int count;
    struct net_properties_v12 device;
    const Ferry__Report *report = ferryd_report(own_ferryd());
    assert_string_equal(job.net.name, "ferry");
    OK(job.net.devices(&count));
    assert_int_equal(count, report->status->nics_usable);
    OK(plugin_properties(&job, 0, &device));
    const Ferry__Nic *nic = report->nics[0];
    for (size_t i = 1; !nic->usable; i++)
        nic = report->nics[i];

    /* From version 11, NCCL's own GIN may have a device of the NIC's name. */
    CHECK(strncmp(device.name, nic->name, strlen(nic->name)) == 0);
    assert_string_equal(device.name + strlen(nic->name),
                        job.version >= 11 && !ferryd_on_tcp() &&
                                strcasecmp(report->status->fabric, "EFA") != 0
                            ? "-ferry"
                            : "");
    assert_int_equal(device.guid, strtoull(nic->guid, NULL, 16));
    assert_int_equal(device.speed_mbps, nic->speed_mbps);
    assert_int_equal(device.port, nic->port);
    assert_int_equal(device.group_max, 8);
    assert_int_equal(device.registration_is_global, job.version >= 8);
    assert_int_equal(device.message_max, NET_MESSAGE_MAX);
    assert_int_equal(device.collective_max, NET_MESSAGE_MAX);
    CHECK(device.pointer_support & NET_POINTER_HOST && device.comms_max >= 1024);
    CHECK(!device.force_flush && !device.device_type && !device.device_version);
    CHECK(device.members.count == 1 && device.members.devices[0] == 0);
    CHECK(device.multi_request_max == 1 && device.rail == NET_UNSET && device.plane == NET_UNSET);
    assert_int_equal(plugin_properties(&job, count, &device), NET_INVALID_ARGUMENT);
    assert_int_equal(plugin_properties(&job, -1, &device), NET_INVALID_ARGUMENT);
}

static void send_in_version(void)
{
    job_load(version);
    stream_as_sender(&mixed);
    job_start();
    check_properties();
    OK(plugin_finalize(&job));
}

static void receive_in_another_version(void)
{
    job_load(NET_VERSION_OLDEST + NET_VERSION_NEWEST - version);
    stream_as_receiver(&mixed);
}

static void every_version_describes_its_device_and_carries_traffic(void)
{
    for (version = NET_VERSION_OLDEST; version <= NET_VERSION_NEWEST; version++)
        pair_run(near, send_in_version, far, receive_in_another_version);
    scene_settle();
}

static void carry_once(void)
{
    struct loop loop = loop_open();
    struct buffer from = buffer_new(loop.sender, &shared_memory, 100 * KIB);
    struct buffer to = buffer_new(loop.receiver, &private_memory, 100 * KIB);
    loop_carry(loop, &from, &to);
    buffer_free(&from);
    buffer_free(&to);
    loop_close(loop);
}

static unsigned count_entries(const char *path)
{
    unsigned count = 0;
    DIR *directory = opendir(path);
    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void reload_often(void)
{
    unsigned fds = 0, threads = 0;
    for (int round = 0; round < 4; round++) {
        /* NCCL 2.22 and 2.23, which take version 8, do not initialise it again. */
        job_load(round % 2 ? 8 : 0);
        if (round % 2 == 0)
            OK(job_init());
        carry_once();
        OK(plugin_finalize(&job));
        plugin_unload(&job);
        if (round == 0) {
            fds = count_entries("/proc/self/fd");
            threads = count_entries("/proc/self/task");
        }
    }
    assert_int_equal(count_entries("/proc/self/fd"), fds);
    assert_int_equal(count_entries("/proc/self/task"), threads);
    assert_int_equal(ferryd_report(near)->status->jobs, 1);
}

static void it_can_be_unloaded_and_loaded_again(void)
{
    rank_run(near, reload_often);
    scene_settle();
}

static void abandon_set_ups(void)
{
    char handles[2][NET_HANDLE_SIZE];
    void *listener, *sender;
    job_start();
    struct plugin survivor = job;
    struct loop loop = loop_open();

    OK(job_init());
    OK(plugin_listen(&job, 0, handles[0], &listener));
    OK(plugin_listen(&job, 0, handles[1], &listener));
    OK(plugin_connect(&job, 0, handles[1], &sender));
    /* That was too quick to be abandoned, so it counts as NCCL's to close. */
    if (sender)
        OK(job.net.close_send(sender));
    AWAIT(ferryd_report(near)->status->connections >= 4);
    OK(plugin_finalize(&job));
    AWAIT(ferryd_report(near)->status->connections == 2);

    job = survivor;
    struct buffer buffer = buffer_new(loop.sender, &shared_memory, 2 * KIB);
    struct buffer from = buffer_part(&buffer, 0, KIB), to = buffer_part(&buffer, KIB, KIB);
    loop_carry(loop, &from, &to);
    buffer_free(&buffer);
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void finalize_reclaims_only_its_own_half_made_connections(void)
{
    rank_run(near, abandon_set_ups);
    scene_settle();
}

static void misuse_everything(void)
{
    char handle[NET_HANDLE_SIZE];
    void *nothing;
    job_start();
    struct loop loop = loop_open();
    struct buffer buffer = buffer_new(loop.sender, &shared_memory, 4 * KIB), nine[9],
                  beyond = buffer;
    for (size_t i = 0; i < COUNT(nine); i++)
        nine[i] = buffer;
    beyond.size++;

    assert_int_equal(plugin_listen(&job, 99, handle, &nothing), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "no device 99");
    assert_int_equal(job_try_send(loop.sender, &beyond, 0, &nothing), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "not within their registration");
    beyond.size = NET_MESSAGE_MAX + 1;
    assert_int_equal(job_try_send(loop.sender, &beyond, 0, &nothing), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "1 GiB");
    assert_int_equal(job_try_send(loop.receiver, &buffer, 0, &nothing), NET_INVALID_USAGE);
    assert_int_equal(job_try_receive(loop.receiver, 9, nine, (int[9]){0}, &nothing),
                     NET_INVALID_USAGE);
    assert_int_equal(plugin_reg_mr(&job, loop.sender, NULL, 1, NET_POINTER_HOST, &nothing),
                     NET_INVALID_USAGE);
    assert_int_equal(plugin_reg_mr(&job, loop.sender, buffer.address, 1, 64, &nothing),
                     NET_INVALID_ARGUMENT);

    struct buffer from = buffer_part(&buffer, 0, KIB), to = buffer_part(&buffer, KIB, KIB);
    loop_carry(loop, &from, &to);
    buffer_free(&buffer);
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void misuse_is_refused_and_spoils_nothing(void)
{
    rank_run(near, misuse_everything);
    scene_settle();
}

static void connect_unsafely(void)
{
    char handle[NET_HANDLE_SIZE];
    void *sender;
    job_start();
    partner_hear(handle, sizeof handle);
    assert_int_equal(job_try_connect(0, handle, &sender), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "NCCL_PROTO=^LL128");
    partner_meet();
    OK(plugin_finalize(&job));
}

static void listen_in_vain(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener, *receiver;
    job_start();
    OK(plugin_listen(&job, 0, handle, &listener));
    partner_tell(handle, sizeof handle);
    assert_int_equal(job_try_accept(listener, &receiver), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "NCCL_PROTO=^LL128");
    partner_meet();
    OK(plugin_finalize(&job));
}

static void connect_with_ll128(void)
{
    setenv("NCCL_PROTO", "LL128", 1);
    connect_unsafely();
}

static void listen_with_ll128(void)
{
    setenv("NCCL_PROTO", "^LL", 1);
    listen_in_vain();
}

static void an_unsafe_protocol_on_either_end_is_refused_on_both(void)
{
    pair_run(near, connect_with_ll128, far, listen_in_vain);
    pair_run(near, connect_unsafely, far, listen_with_ll128);
    scene_settle();
}

/* Where the test and a rank that may make no system call meet. */
static volatile enum {
    WARMING_UP,
    READY_FOR_FREEZING,
    FROZEN,
} * phase;

/* Any other call of this thread's kills the process. */
static void allow_only(unsigned first, unsigned second)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) ==
          0);
}

static void post_pair(struct loop loop, const struct buffer *buffer, void *requests[2])
{
    struct buffer from = buffer_part(buffer, 0, 8 * KIB),
                  to = buffer_part(buffer, 8 * KIB, 8 * KIB);
    requests[0] = job_receive(loop.receiver, &to, 0);
    requests[1] = job_send(loop.sender, &from, 0);
}

static void post_without_system_calls(void)
{
    void *requests[NET_REQUESTS_MAX][2];
    job_start();
    struct loop loop = loop_open();
    struct buffer buffer = buffer_new(loop.sender, &shared_memory, 16 * KIB);

    /* The doorbell is a write, and on a busy machine a worker may sleep at any time. */
    allow_only(SYS_write, SYS_prctl);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < NET_REQUESTS_MAX; i++)
            post_pair(loop, &buffer, requests[i]);
        for (int i = 0; i < NET_REQUESTS_MAX * 2; i++)
            while (!job_is_done(requests[i / 2][i % 2]))
                continue;
    }
    *phase = READY_FOR_FREEZING;
    while (*phase != FROZEN)
        continue;

    /* A worker that has been woken needs no more doorbells, and a frozen one cannot sleep again. */
    post_pair(loop, &buffer, requests[0]);
    allow_only(SYS_exit_group, SYS_exit_group);
    for (int i = 1; i < NET_REQUESTS_MAX; i++) {
        post_pair(loop, &buffer, requests[i]);
        CHECK(!job_is_done(requests[i][0]) && !job_is_done(requests[i][1]));
    }
    _exit(EXIT_SUCCESS);
}

static void messages_cost_no_system_call_but_the_waking_of_a_worker(void)
{
    int status = 0;
    phase = mmap(NULL, sizeof *phase, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(phase != MAP_FAILED);
    struct rank *rank = rank_start(near, post_without_system_calls);
    AWAIT(*phase == READY_FOR_FREEZING || child_has_ended(&rank->pid, &status));
    assert_int_equal(status, 0);
    ferryd_freeze(near);
    *phase = FROZEN;
    AWAIT(child_has_ended(&rank->pid, &status));
    kill(near->pid, SIGCONT);
    assert_int_equal(status, 0);
    scene_settle();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_version_describes_its_device_and_carries_traffic),
        CASE(it_can_be_unloaded_and_loaded_again),
        CASE(finalize_reclaims_only_its_own_half_made_connections),
        CASE(misuse_is_refused_and_spoils_nothing),
        CASE_IF(an_unsafe_protocol_on_either_end_is_refused_on_both, needs_tcp),
        CASE_IF(messages_cost_no_system_call_but_the_waking_of_a_worker, needs_no_sanitizer),
    };
    (void)argc;
    return HARNESS_RUN(argv, scene_prepare, cases);
}
