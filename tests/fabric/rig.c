#include "tests/fabric/rig.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"
#include "tests/fabric/port.h"

enum {
    PAIRS_MAX = 10016,
    PATIENCE_SECONDS = 120,
    URGENT_BYTES = 100000,
};

const struct fabric_ops *ops;
static struct end ends[2];
bool with_boards;
struct end *near = &ends[0], *far = &ends[1];

static struct discovery found;
static struct discovered_nic *nics[2];
static struct pair *pairs[PAIRS_MAX];
static unsigned pair_count;
static uint64_t deadline;
static bool legacy;

static struct discovered_nic *find_usable(const char *name)
{
    for (unsigned i = 0; i < found.count; i++) {
        if (strcmp(found.nics[i].info.name, name) != 0)
            continue;
        if (found.nics[i].fabric)
            return &found.nics[i];
        fprintf(stderr, "%s: %s\n", name, found.nics[i].unusable.text);
    }
    return NULL;
}

static bool start_tcp(const char *variant)
{
    struct discovered_nic *nic = nics[0];
    struct error why;
    if (strcmp(variant, "ipv6") == 0) {
        nic->fabric->ops->close(nic->fabric);
        subnet_parse("::1", &nic->info.subnet);
        nic->fabric = tcp_open(&nic->info);
    }
    legacy = strcmp(variant, "legacy") == 0;
    if (legacy && !nic->fabric->ops->load_legacy(nic->fabric, &why)) {
        fprintf(stderr, "%s\n", why.text);
        return false;
    }
    if (port_open(nic))
        return true;
    printf("1..0 # SKIP cannot listen on loopback with %s\n", variant);
    exit(strcmp(variant, "ipv6") != 0);
}

static bool start(int argc, char **argv)
{
    static struct nic_options options = {.include.count = 2,
                                         .backend = BACKEND_TCP,
                                         .retry_count = 6,
                                         .ack_timeout = 16,
                                         .ece = true,
                                         .efa_direct = true};
    if (argc == 3 || argc > 4) {
        fprintf(stderr, "usage: %s [ipv6 | legacy | verbs NIC NIC | libfabric NIC NIC]\n", argv[0]);
        return false;
    }
    if (argc == 4)
        options.backend = strcmp(argv[1], "verbs") == 0 ? BACKEND_VERBS : BACKEND_LIBFABRIC;
    for (int i = 0; i < 2; i++)
        snprintf(options.include.names[i], NIC_NAME_SIZE, "%s", argc == 4 ? argv[2 + i] : "lo");
    discovery_run(&found, &options);
    for (int i = 0; i < 2; i++) {
        nics[i] = find_usable(options.include.names[i]);
        if (!nics[i])
            return false;
    }
    if (rig_is_tcp() && !start_tcp(argc == 2 ? argv[1] : "ipv4"))
        return false;
    ops = nics[0]->fabric->ops;
    printf("# %s %s\n", nics[0]->fabric->traits.backend, found.libfabric_version);
    return true;
}

int rig_run(int argc, char **argv, const char *name, const struct CMUnitTest *tests, size_t count)
{
    cmocka_set_test_filter(getenv("FERRY_TEST_FILTER"));
    int status = start(argc, argv) ? _cmocka_run_group_tests(name, tests, count, NULL, NULL) : 1;
    port_close();
    discovery_close(&found);
    return status;
}

bool rig_is_tcp(void)
{
    return nics[0]->info.kind == NIC_TCP;
}

bool rig_is_own_tcp(void)
{
    return rig_is_tcp() && !legacy;
}

bool rig_is_verbs(void)
{
    return strcmp(nics[0]->fabric->traits.backend, "verbs") == 0;
}

static void open_end(struct end *end, struct discovered_nic *nic)
{
    struct error why;
    *end = (struct end){.nic = nic, .memory_fd = memfd_create("rig", MFD_CLOEXEC)};
    assert_int_equal(ftruncate(end->memory_fd, MEMORY_SIZE), 0);
    end->memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, end->memory_fd, 0);
    assert_ptr_not_equal(end->memory, MAP_FAILED);

    struct fabric_memory memory = {
        .address = end->memory, .length = MEMORY_SIZE, .proposed_key = clock_now() << 16};
    end->domain = must(ops->domain_open(nic->fabric, "the test", &why), &why);
    end->queue = must(ops->queue_open(nic->fabric, &why), &why);
    end->endpoint = must(ops->endpoint_open(end->queue, end->domain, &why), &why);
    struct fabric_queue *queue = nic->fabric->traits.registers_on_worker ? end->queue : NULL;
    end->mr = must(ops->mr_open(end->domain, queue, &memory, &why), &why);
}

static void close_end(struct end *end)
{
    ops->endpoint_close(end->endpoint);
    while (rig_poll(end, 64))
        continue;
    ops->mr_close(end->mr);
    ops->queue_close(end->queue);
    ops->domain_close(end->domain);
    munmap(end->memory, MEMORY_SIZE);
    close(end->memory_fd);
}

int rig_set_up(void **state)
{
    (void)state;
    deadline = clock_now() + PATIENCE_SECONDS * SECOND;
    open_end(near, nics[0]);
    open_end(far, nics[1]);
    return 0;
}

int rig_tear_down(void **state)
{
    (void)state;
    for (; pair_count; pair_count--) {
        struct pair *pair = pairs[pair_count - 1];
        rig_close(&pair->writer, false);
        rig_close(&pair->target, false);
        free(pair);
    }
    close_end(near);
    close_end(far);
    assert_int_equal(near->done, near->posted);
    assert_int_equal(far->done, far->posted);
    return 0;
}

/* Only its own end is polled, so that a test can keep the other from noticing. */
static bool settle(struct side *side, struct error *why)
{
    side->settling = side->end->nic->fabric->traits.settles_later;
    side->refusal = (struct error){0};
    while (side->settling) {
        if (!rig_poll(side->end, 1))
            sched_yield();
        assert_true(clock_now() < deadline);
    }
    *why = side->refusal;
    return !*why->text;
}

void rig_open(struct side *side, struct end *end, enum fabric_role role)
{
    struct error why;
    struct fabric_link_options options = {.role = role,
                                          .traffic_class = -1,
                                          .legacy = legacy,
                                          .with_board = with_boards,
                                          .context = side};
    *side = (struct side){.end = end};
    side->link = must(ops->link_open(end->endpoint, &options, &side->address, &why), &why);
    if (!settle(side, &why))
        fail_msg("%s", why.text);
}

void rig_join(struct pair *pair)
{
    struct error why;
    if (!ops->link_connect(pair->target.link, &pair->writer.address, &why) ||
        !settle(&pair->target, &why) ||
        !ops->link_connect(pair->writer.link, &pair->target.address, &why) ||
        !settle(&pair->writer, &why))
        fail_msg("%s", why.text);
}

struct pair *rig_new_pair(void)
{
    assert_true(pair_count < PAIRS_MAX);
    return pairs[pair_count++] = NEW(struct pair);
}

struct pair *rig_pair(struct end *writer, struct end *target)
{
    struct pair *pair = rig_new_pair();
    rig_open(&pair->writer, writer, FABRIC_WRITER);
    rig_open(&pair->target, target, FABRIC_TARGET);
    rig_join(pair);
    return pair;
}

void rig_close(struct side *side, bool fence)
{
    struct error why;
    if (!side->link)
        return;
    ops->link_close(side->link, fence);
    side->link = NULL;
    assert_true(settle(side, &why));
}

static void make_packet(uint8_t *packet, uint32_t length)
{
    for (uint32_t i = 0; i < length; i++)
        packet[i] = (uint8_t)(length * 31 + i + (i >> 8));
}

static void note_break(const struct fabric_event *event)
{
    struct side *side = event->context;
    assert_non_null(side->link);
    assert_false(side->broken);
    side->broken = true;
    side->unreachable = event->unreachable;
    error_set(&side->error, ERROR_SYSTEM, "%s", event->error);
}

static void note_settling(const struct fabric_event *event)
{
    struct side *side = event->context;
    assert_true(side->settling);
    side->settling = false;
    if (event->failed)
        error_set(&side->refusal, ERROR_SYSTEM, "%s", event->error);
}

static void note(struct end *end, const struct fabric_event *event)
{
    uint8_t expected[FABRIC_PACKET_MAX];
    switch (event->kind) {
    case FABRIC_PACKET:
        assert_in_range(event->length, 1, FABRIC_PACKET_MAX);
        make_packet(expected, event->length);
        assert_int_equal(memcmp(event->packet, expected, event->length), 0);
        end->packets++;
        end->packet_bytes += event->length;
        break;
    case FABRIC_REMOTE_WRITE:
        end->landings++;
        end->landed[event->immediate % IMMEDIATES]++;
        end->last_immediate = event->immediate;
        end->last_length = event->length ?: end->last_length;
        break;
    case FABRIC_DONE:
        assert_ptr_equal(event->context, end);
        assert_true(++end->done <= end->posted);
        end->failed += event->failed;
        break;
    case FABRIC_BROKEN:
        note_break(event);
        break;
    case FABRIC_SETTLED:
        note_settling(event);
        break;
    }
}

unsigned rig_poll(struct end *end, unsigned capacity)
{
    struct fabric_event events[64];
    port_serve();
    ops->submit(end->queue);
    unsigned count = ops->poll(end->queue, events, capacity);
    assert_true(count <= capacity);
    for (unsigned i = 0; i < count; i++)
        note(end, &events[i]);
    return count;
}

void rig_turn(void)
{
    if (rig_poll(near, 16) + rig_poll(far, 16) == 0)
        sched_yield();
    if (clock_now() > deadline)
        fail_msg("waited in vain, with %u and %u packets, %u landings, and %u of %u posts done",
                 near->packets, far->packets, far->landings, near->done, near->posted);
}

void rig_turn_for(unsigned milliseconds)
{
    for (uint64_t end = clock_now() + milliseconds * MILLISECOND; clock_now() < end; usleep(200))
        rig_turn();
}

enum fabric_post rig_send(struct side *side, uint32_t length)
{
    uint8_t packet[FABRIC_PACKET_MAX];
    enum fabric_post result;
    make_packet(packet, length);
    RIG_UNTIL((result = ops->send(side->link, packet, length)) != FABRIC_AGAIN);
    /* The packet was copied, so this must not show. */
    explicit_bzero(packet, length);
    return result;
}

struct fabric_write rig_plan(struct pair *pair, uint64_t offset, uint32_t length)
{
    return (struct fabric_write){
        .mr = pair->writer.end->mr,
        .offset = offset,
        .length = length,
        .remote_address = pair->target.end->mr->remote_base + offset,
        .remote_key = pair->target.end->mr->key,
        .context = pair->writer.end,
        .urgent = length <= URGENT_BYTES,
    };
}

enum fabric_post rig_post(struct pair *pair, const struct fabric_write *write)
{
    enum fabric_post result;
    RIG_UNTIL((result = ops->write(pair->writer.link, write)) != FABRIC_AGAIN);
    pair->writer.end->posted += result == FABRIC_POSTED;
    return result;
}

enum fabric_post rig_write(struct pair *pair, uint64_t offset, uint32_t length, uint32_t immediate)
{
    struct fabric_write write = rig_plan(pair, offset, length);
    write.immediate = immediate;
    return rig_post(pair, &write);
}

void rig_prove(struct pair *pair)
{
    struct end *writer = pair->writer.end, *target = pair->target.end;
    unsigned packets = near->packets + far->packets, landed = target->landed[IMMEDIATES - 1];
    assert_int_equal(rig_write(pair, 0, 8, IMMEDIATES - 1), FABRIC_POSTED);
    assert_int_equal(rig_send(&pair->writer, 24), FABRIC_POSTED);
    assert_int_equal(rig_send(&pair->target, 24), FABRIC_POSTED);
    RIG_UNTIL(near->packets + far->packets >= packets + 2 &&
              target->landed[IMMEDIATES - 1] > landed && writer->done == writer->posted);
    assert_false(pair->writer.broken || pair->target.broken);
}

struct fabric_traits rig_traits(void)
{
    return legacy ? (struct fabric_traits){0} : near->queue->fabric->traits;
}

bool rig_skips(bool skips, const char *test, const char *why)
{
    if (skips)
        print_message("# SKIP %s: %s\n", test, why);
    return skips;
}
