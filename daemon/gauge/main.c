/* ferryd-gauge RUNTIME_DIR: the job that ferryd starts to carry out an order of `ferryctl check`.
 * It reads the Order from its standard input, a socket, and answers there with a Result.
 *
 * Traffic goes in batches. Each opens with an empty message, for which the receiver posts only once
 * it has checked every byte of the batch before. So checking is complete, and is not timed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/client.h"
#include "common/clock.h"

/* Messages grow until a batch takes this long. */
#define BATCH_TIME (15 * MILLISECOND)
/* It goes on for this long on each NIC, and counts the best batch. */
#define GAUGING_TIME (200 * MILLISECOND)
#define PATIENCE (6 * SECOND)
#define LISTENER_PATIENCE (20 * SECOND)
/* A longer wait sleeps between its tests. */
#define SPIN_TIME (2 * MILLISECOND)
#define LONGEST_NAP (2 * MILLISECOND)
#define UNTIMED 0

enum {
    BATCH = 8,
    /* Above what completes from a copy, so that a send lasts until it has been delivered. */
    MESSAGE_MIN = 24 << 10,
    SLOT_SIZE = 3 << 19,
};

static struct client *client;
static uint64_t *memory;
static struct error error;

static uint64_t word_at(size_t index)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

/* A wait that is timed, from `timed_since`, oversleeps by a few percent at most. */
static bool wait_more(uint64_t since, uint64_t patience, uint64_t timed_since)
{
    uint64_t now = clock_now(), timed = now - timed_since;
    if (timed > SPIN_TIME)
        usleep((useconds_t)((timed / 32 < LONGEST_NAP ? timed / 32 : LONGEST_NAP) / MICROSECOND));
    return now - since < patience ||
           failed(&error, ERROR_NO_ANSWER, "nothing moved for %d s", (int)(patience / SECOND));
}

static bool await(struct request *request, int *size, uint64_t timed_since, bool (*gives_up)(void))
{
    bool done = false;
    for (uint64_t since = clock_now(); client_test(request, &done, size, &error) && !done;)
        if (!wait_more(since, PATIENCE, timed_since) || (gives_up && gives_up()))
            break;
    return done;
}

static bool find_device(const char *name, unsigned *index)
{
    for (*index = 0; *index < client_device_count(client); ++*index)
        if (strcmp(client_device(client, *index)->name, name) == 0)
            return true;
    return failed(&error, ERROR_NIC, "it has no usable NIC %s", name);
}

static struct registration *register_memory(struct end *end)
{
    struct registration *registration;
    struct memory all = {memory, (size_t)BATCH * SLOT_SIZE, false, -1, 0};
    return client_register(end, &all, &registration, &error) ? registration : NULL;
}

static struct buffer slot(unsigned index, size_t size, struct registration *registration)
{
    return (struct buffer){memory + (size_t)index * SLOT_SIZE / sizeof *memory, size, 0,
                           registration};
}

static bool send_all(struct end *end, unsigned count, size_t size,
                     struct registration *registration)
{
    struct request *requests[BATCH];
    uint64_t timed_since = size ? clock_now() : UNTIMED;
    for (unsigned i = 0; i < count; i++) {
        struct buffer message = slot(i, size, registration);
        if (!client_send(end, &message, &requests[i], &error) || !requests[i])
            return false;
    }
    for (unsigned i = 0; i < count; i++)
        if (!await(requests[i], NULL, timed_since, NULL))
            return false;
    return true;
}

static bool measure(struct end *end, uint64_t *bits_per_second)
{
    struct registration *registration = register_memory(end);
    if (!registration || !send_all(end, 1, 0, registration))
        return false;
    size_t size = MESSAGE_MIN;
    for (uint64_t until = NEVER; clock_now() < until;) {
        uint64_t began = clock_now();
        if (!send_all(end, BATCH, size, registration))
            return false;
        uint64_t took = clock_now() - began, rate = 8 * BATCH * size * SECOND / (took ?: 1);
        if (!send_all(end, 1, 0, registration))
            return false;
        *bits_per_second = rate > *bits_per_second ? rate : *bits_per_second;
        if (took < BATCH_TIME && size < SLOT_SIZE)
            size *= 4;
        else if (until == NEVER)
            until = began + GAUGING_TIME;
    }
    return true;
}

static bool send_on(Ferry__Gauging *gauging)
{
    struct handle handle;
    struct end *end = NULL;
    unsigned device;
    if (gauging->handle.len != sizeof handle)
        return failed(&error, ERROR_BAD_HANDLE, "the receiver gave no handle");
    memcpy(&handle, gauging->handle.data, sizeof handle);
    gauging->handle.len = 0;
    if (!find_device(gauging->nic, &device))
        return false;
    for (uint64_t since = clock_now(); !end;)
        if (!client_connect(client, device, NULL, -1, &handle, &end, &error) ||
            !wait_more(since, PATIENCE, UNTIMED))
            return false;
    bool measured = measure(end, &gauging->bits_per_second);
    if (error.code == ERROR_PEER_CLOSED)
        error_reword(&error, "the receiver found wrong bytes, or went away");
    client_close(end, &(struct error){0});
    return measured;
}

static struct client_listener *listeners[NICS_OFFERED_MAX];
static size_t listener_count;
static struct end *next_end;

/* The sender goes on to its next NIC if one fails. */
static bool has_next_end(void)
{
    struct error ignored;
    for (size_t i = 0; i < listener_count && !next_end; i++) {
        if (listeners[i] && client_accept(listeners[i], &next_end, &ignored) && next_end) {
            client_close_listener(listeners[i], &ignored);
            listeners[i] = NULL;
        }
    }
    return next_end;
}

static bool is_right(const struct buffer *buffer, size_t size)
{
    uint64_t *words = buffer->address, wrong = 0;
    for (size_t i = 0; i < size / sizeof *words; i++) {
        wrong |= words[i] ^ word_at((size_t)(words - memory) + i);
        words[i] = 0;
    }
    return !wrong;
}

static bool take_batch(struct end *end, struct registration *registration)
{
    struct request *requests[1 + BATCH];
    int sizes[1 + BATCH];
    for (unsigned i = 0; i <= BATCH; i++) {
        struct buffer buffer = slot(i ? i - 1 : 0, i ? SLOT_SIZE : 0, registration);
        if (!client_receive(end, &buffer, 1, &requests[i], &error) || !requests[i])
            return false;
    }
    for (unsigned i = 0; i <= BATCH; i++)
        if (!await(requests[i], &sizes[i], UNTIMED, has_next_end))
            return false;
    for (unsigned i = 1; i <= BATCH; i++) {
        struct buffer buffer = slot(i - 1, 0, registration);
        if (sizes[i] < MESSAGE_MIN || sizes[i] != sizes[1] || !is_right(&buffer, (size_t)sizes[i]))
            return false;
    }
    return true;
}

static void serve(size_t expected)
{
    for (; expected; expected--) {
        for (uint64_t since = clock_now(); !has_next_end();)
            if (!wait_more(since, LISTENER_PATIENCE, UNTIMED))
                return;
        struct end *end = next_end;
        struct registration *registration = register_memory(end);
        for (next_end = NULL; registration && take_batch(end, registration);)
            continue;
        client_close(end, &error);
    }
}

static bool listen_on(Ferry__Gauging *gauging)
{
    static struct handle handles[NICS_OFFERED_MAX];
    unsigned device;
    if (!find_device(gauging->nic, &device) ||
        !client_listen(client, device, NULL, &handles[listener_count], &listeners[listener_count],
                       &error))
        return false;
    gauging->handle = (ProtobufCBinaryData){sizeof *handles, (uint8_t *)&handles[listener_count++]};
    return true;
}

static bool attach(const char *runtime_dir)
{
    struct attach_options options = {
        .tag = "ferryctl check", .launch.rank = -1, .timeout_ms = 5000};
    snprintf(options.runtime_dir, sizeof options.runtime_dir, "%s", runtime_dir);
    memory = mmap(NULL, (size_t)BATCH * SLOT_SIZE, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return (memory != MAP_FAILED || out_of_memory(&error)) &&
           (client = client_open(&options, &error));
}

static void carry_out(const Ferry__Order *order, Ferry__Result *result)
{
    static struct error failures[NICS_OFFERED_MAX];
    size_t count = order->n_listen ?: order->n_send;
    result->gaugings = order->n_listen ? order->listen : order->send;
    for (size_t i = 0; order->n_send && i < (size_t)BATCH * SLOT_SIZE / sizeof *memory; i++)
        memory[i] = word_at(i);
    for (; result->n_gaugings < count && result->n_gaugings < NICS_OFFERED_MAX;
         result->n_gaugings++) {
        Ferry__Gauging *gauging = result->gaugings[result->n_gaugings];
        error = (struct error){ERROR_NONE, "the connection took no request"};
        if (order->n_listen ? listen_on(gauging) : send_on(gauging))
            continue;
        failures[result->n_gaugings] = error;
        gauging->failure = failures[result->n_gaugings].text;
    }
}

int main(int argc, char **argv)
{
    struct frame_reader reader = {.type = &ferry__order__descriptor,
                                  .max_length = FRAME_MAX_REQUEST};
    struct frame_writer writer = {0};
    Ferry__Result result = FERRY__RESULT__INIT;
    if (argc != 2 || isatty(STDIN_FILENO) || frame_read(&reader, STDIN_FILENO) != FRAME_READY) {
        fputs("ferryd starts this program by itself, for `ferryctl check`.\n", stderr);
        return 2;
    }
    if (attach(argv[1]))
        carry_out((const Ferry__Order *)reader.frame.message, &result);
    else
        result.failure = error.text;
    if (frame_queue(&writer, &result.base, NULL, 0) && frame_flush(&writer, STDIN_FILENO))
        serve(listener_count);
    /* The client lasts as long as the process. */
    _exit(EXIT_SUCCESS);
}
