#include "tests/integration/harness/job.h"

#include <stdio.h>
#include <sys/mman.h>

#include "tests/integration/harness/rank.h"

struct plugin job;
static _Thread_local char warning[1024];

__attribute__((format(printf, 5, 6))) static void keep_warning(int level, unsigned long subsystems,
                                                               const char *file, int line,
                                                               const char *format, ...)
{
    (void)subsystems, (void)file, (void)line;
    va_list arguments;
    va_start(arguments, format);
    if (level == NET_LOG_WARN)
        vsnprintf(warning, sizeof warning, format, arguments);
    va_end(arguments);
}

const char *job_warning(void)
{
    return warning;
}

void job_check(enum net_result result, const char *call, const char *file, int line)
{
    if (result != NET_SUCCESS)
        check_failed(file, line, "%s: %s: %s", call, plugin_result_name(result), warning);
}

void job_load(int version)
{
    if (!plugin_load(&job, getenv("FERRY_TEST_PLUGIN") ?: PLUGIN_PATH, version))
        FAIL("%s", job.error);
}

enum net_result job_init(void)
{
    return plugin_init(&job, 1, keep_warning);
}

void job_start(void)
{
    if (!job.library)
        job_load(0);
    OK(job_init());
}

enum net_result job_try_connect(int device, void *handle, void **sender)
{
    enum net_result result;
    AWAIT((result = plugin_connect(&job, device, handle, sender)) || *sender);
    return result;
}

enum net_result job_try_accept(void *listener, void **receiver)
{
    enum net_result result;
    AWAIT((result = plugin_accept(&job, listener, receiver)) || *receiver);
    return result;
}

void *job_connect(int device)
{
    char handle[NET_HANDLE_SIZE];
    void *sender;
    partner_hear(handle, sizeof handle);
    OK(job_try_connect(device, handle, &sender));
    return sender;
}

void *job_accept(int device)
{
    char handle[NET_HANDLE_SIZE];
    void *listener, *receiver;
    OK(plugin_listen(&job, device, handle, &listener));
    partner_tell(handle, sizeof handle);
    OK(job_try_accept(listener, &receiver));
    OK(job.net.close_listen(listener));
    return receiver;
}

static void map(struct buffer *buffer, int sharing)
{
    buffer->address = buffer->bytes =
        mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer->address != MAP_FAILED);
}

static void map_shared(struct buffer *buffer)
{
    map(buffer, MAP_SHARED);
}

static void map_private(struct buffer *buffer)
{
    map(buffer, MAP_PRIVATE);
}

static void unmap(struct buffer *buffer)
{
    CHECK(munmap(buffer->address, buffer->size) == 0);
}

const struct memory_kind shared_memory = {NET_POINTER_HOST, map_shared, unmap};
const struct memory_kind private_memory = {NET_POINTER_HOST, map_private, unmap};

struct buffer buffer_allocate(const struct memory_kind *kind, size_t size)
{
    struct buffer buffer = {.size = size, .kind = kind};
    kind->allocate(&buffer);
    return buffer;
}

enum net_result buffer_register(struct buffer *buffer, void *comm)
{
    buffer->comm = comm;
    return plugin_reg_mr(&job, comm, buffer->address, buffer->size, buffer->kind->pointer_type,
                         &buffer->region);
}

void buffer_deregister(struct buffer *buffer)
{
    OK(job.net.dereg_mr(buffer->comm, buffer->region));
    buffer->region = NULL;
}

struct buffer buffer_new(void *comm, const struct memory_kind *kind, size_t size)
{
    struct buffer buffer = buffer_allocate(kind, size);
    OK(buffer_register(&buffer, comm));
    CHECK(buffer.region);
    return buffer;
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->region)
        buffer_deregister(buffer);
    buffer->kind->release(buffer);
}

struct buffer buffer_part(const struct buffer *buffer, size_t offset, size_t size)
{
    struct buffer part = *buffer;
    CHECK(offset + size <= buffer->size);
    part.address += offset;
    part.bytes += offset;
    part.size = size;
    return part;
}

/* Patterns need aligned memory, so a buffer that is not aligned goes through a copy. */
static void *aligned_copy(const struct buffer *buffer)
{
    if ((uintptr_t)buffer->bytes % sizeof(uint64_t) == 0)
        return NULL;
    void *copy = malloc(buffer->size);
    CHECK(copy);
    return memcpy(copy, buffer->bytes, buffer->size);
}

void buffer_fill(const struct buffer *buffer, uint64_t seed)
{
    if (!buffer->size)
        return;
    void *copy = aligned_copy(buffer);
    pattern_fill(copy ? copy : buffer->bytes, buffer->size, seed);
    if (copy)
        memcpy(buffer->bytes, copy, buffer->size);
    free(copy);
}

void buffer_check(const struct buffer *buffer, uint64_t seed)
{
    if (!buffer->size)
        return;
    void *copy = aligned_copy(buffer);
    size_t wrong = pattern_check(copy ? copy : buffer->bytes, buffer->size, seed);
    free(copy);
    if (wrong != PATTERN_INTACT)
        FAIL("a message of %zu bytes is wrong at offset %zu", buffer->size, wrong);
}

bool buffer_is_all(const struct buffer *buffer, uint8_t value)
{
    return !buffer->size || (buffer->bytes[0] == value &&
                             memcmp(buffer->bytes, buffer->bytes + 1, buffer->size - 1) == 0);
}

enum net_result job_try_send(void *sender, const struct buffer *message, int tag, void **request)
{
    enum net_result result;
    AWAIT((result = plugin_isend(&job, sender, message->address, message->size, tag,
                                 message->region, request)) ||
          *request);
    return result;
}

enum net_result job_try_receive(void *receiver, int count, const struct buffer *buffers,
                                const int *tags, void **request)
{
    void *addresses[PLUGIN_GROUP_MAX], *regions[PLUGIN_GROUP_MAX];
    size_t sizes[PLUGIN_GROUP_MAX];
    enum net_result result;
    for (int i = 0; i < count; i++) {
        addresses[i] = buffers[i].address;
        sizes[i] = buffers[i].size;
        regions[i] = buffers[i].region;
    }
    *request = NULL;
    AWAIT((result = plugin_irecv(&job, receiver, count, addresses, sizes, (int *)tags, regions,
                                 request)) ||
          *request);
    return result;
}

void *job_send(void *sender, const struct buffer *message, int tag)
{
    void *request;
    OK(job_try_send(sender, message, tag, &request));
    return request;
}

void *job_receive(void *receiver, const struct buffer *buffer, int tag)
{
    void *request;
    OK(job_try_receive(receiver, 1, buffer, &tag, &request));
    return request;
}

enum net_result job_try_wait(void *request, int *sizes)
{
    enum net_result result;
    int done;
    AWAIT((result = job.net.test(request, &done, sizes)) || done);
    return result;
}

size_t job_wait(void *request)
{
    int size = -1;
    OK(job_try_wait(request, &size));
    return (size_t)size;
}

bool job_is_done(void *request)
{
    int done;
    OK(job.net.test(request, &done, NULL));
    return done;
}

void job_flush(void *receiver, struct buffer *buffer)
{
    void *flush;
    OK(job.net.iflush(receiver, 1, (void *[]){buffer->address}, (int[]){(int)buffer->size},
                      &buffer->region, &flush));
    CHECK(flush);
    OK(job_try_wait(flush, NULL));
}
