/* What a rank does with the plugin, through its exported ABI. A failure fails the test, except
 * where a result is returned. After job_start any thread may call these, as NCCL's would. */
#pragma once

#include "client/bench/pattern.h"
#include "client/bench/plugin.h"
#include "tests/integration/harness/check.h"

#define PLUGIN_PATH BUILD_ROOT "/client/nccl/libnccl-net-ferry.so"
#define OK(call) job_check(call, #call, __FILE__, __LINE__)

extern struct plugin job;

/* Loads an ABI version, or for 0 the newest. FERRY_TEST_PLUGIN names another plugin to load. */
void job_load(int version);
enum net_result job_init(void);
/* Loads the newest unless one is loaded, and initialises it. */
void job_start(void);
/* The last warning that the plugin logged on this thread. */
const char *job_warning(void);
void job_check(enum net_result result, const char *call, const char *file, int line);

/* Both poll until the comm is ready or has failed. */
enum net_result job_try_connect(int device, void *handle, void **sender);
enum net_result job_try_accept(void *listener, void **receiver);
/* One rank of a pair calls each. The listener is closed, as NCCL does. */
void *job_connect(int device);
void *job_accept(int device);

struct buffer {
    /* What the plugin is given, and where the test can reach the same bytes. */
    uint8_t *address, *bytes;
    size_t size;
    const struct memory_kind *kind;
    void *comm, *region;
};

struct memory_kind {
    int pointer_type;
    /* Sets `address` and `bytes` for `size`. */
    void (*allocate)(struct buffer *buffer);
    void (*release)(struct buffer *buffer);
};

/* Shared anonymous memory, as NCCL's is; and private memory, which always takes a shadow. */
extern const struct memory_kind shared_memory, private_memory;

struct buffer buffer_allocate(const struct memory_kind *kind, size_t size);
enum net_result buffer_register(struct buffer *buffer, void *comm);
void buffer_deregister(struct buffer *buffer);
/* Allocates and registers. */
struct buffer buffer_new(void *comm, const struct memory_kind *kind, size_t size);
/* Deregisters it if need be. */
void buffer_free(struct buffer *buffer);
/* A part of it, with the same registration. */
struct buffer buffer_part(const struct buffer *buffer, size_t offset, size_t size);
/* A seeded pattern, at any alignment. */
void buffer_fill(const struct buffer *buffer, uint64_t seed);
void buffer_check(const struct buffer *buffer, uint64_t seed);
bool buffer_is_all(const struct buffer *buffer, uint8_t value);

/* These post the whole of each buffer, trying again until there is room, and set the request. */
enum net_result job_try_send(void *sender, const struct buffer *message, int tag, void **request);
enum net_result job_try_receive(void *receiver, int count, const struct buffer *buffers,
                                const int *tags, void **request);
void *job_send(void *sender, const struct buffer *message, int tag);
void *job_receive(void *receiver, const struct buffer *buffer, int tag);
/* `sizes` may be NULL. */
enum net_result job_try_wait(void *request, int *sizes);
/* For a single message; returns its size. */
size_t job_wait(void *request);
bool job_is_done(void *request);
/* Flushes a buffer that the NIC writes itself, and waits for that. */
void job_flush(void *receiver, struct buffer *buffer);
