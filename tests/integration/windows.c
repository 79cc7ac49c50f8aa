#include "tests/integration/windows.h"

#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

const struct gin_table_v13 *gin;
static void *context;

void gin_start(void)
{
    job_start();
    gin = dlsym(job.library, "ncclRmaPlugin_v13");
    CHECK(gin);
    OK(gin->init(&context, 1, NULL));
}

void member_listen(struct member *member, unsigned rank)
{
    *member = (struct member){.rank = rank};
    OK(gin->listen(context, 0, member->handle, &member->listener));
}

void member_connect(struct member *member, struct member *all, unsigned ranks)
{
    void **handles = calloc(ranks, sizeof *handles);
    CHECK(handles);
    for (unsigned i = 0; i < ranks; i++)
        handles[i] = all[i].handle;
    OK(gin->connect(NULL, handles, (int)ranks, (int)member->rank, member->listener,
                    &member->group));
    free(handles);
    OK(gin->close_listen(member->listener));
    struct gin_config config = {.contexts = CONTEXTS, .traffic_class = INT_MIN};
    OK(gin->create_context(member->group, &config, &member->set, NULL));
}

struct member member_of_pair(unsigned rank)
{
    struct member both[2];
    gin_start();
    member_listen(&both[rank], rank);
    partner_tell(both[rank].handle, NET_HANDLE_SIZE);
    partner_hear(both[!rank].handle, NET_HANDLE_SIZE);
    member_connect(&both[rank], both, 2);
    return both[rank];
}

void member_close(struct member *member)
{
    OK(gin->destroy_context(member->set));
    OK(gin->close_group(member->group));
}

static size_t in_pages(size_t size)
{
    return (size + (size_t)getpagesize() - 1) / (size_t)getpagesize() * (size_t)getpagesize();
}

static void allocate_words(struct buffer *buffer)
{
    struct cuda_allocation kind = {CUDA_ALLOCATION_PINNED, .location_type = CUDA_LOCATION_DEVICE};
    struct cuda_access access = {CUDA_LOCATION_DEVICE, 0, CUDA_ACCESS_READ_WRITE};
    uint64_t handle, address;
    size_t size = in_pages(buffer->size);
    gpu_choose(0);
    CHECK(!fake_vmm_create(&handle, size, &kind, 0) && !fake_vmm_reserve(&address, size, 0, 0, 0) &&
          !fake_vmm_map(address, size, 0, handle, 0) && !fake_vmm_allow(address, size, &access, 1));
    buffer->address = (uint8_t *)address;
    buffer->bytes = fake_gpu_bytes(address);
}

/* As NCCL does, it lets go of whatever is mapped there. */
static void release_words(struct buffer *buffer)
{
    uint64_t handle, address = (uintptr_t)buffer->address;
    size_t size = in_pages(buffer->size);
    CHECK(!fake_vmm_retain(&handle, buffer->address) && !fake_vmm_release(handle) &&
          !fake_vmm_unmap(address, size) && !fake_vmm_release(handle) &&
          !fake_vmm_unreserve(address, size));
}

const struct memory_kind signal_words = {NET_POINTER_CUDA, allocate_words, release_words};

struct buffer window_new(const struct member *member, const struct memory_kind *kind, size_t size,
                         uint64_t flags)
{
    struct buffer window = buffer_allocate(kind, size);
    void *for_gpu;
    memset(window.bytes, 0, size);
    OK(gin->reg_mr(member->group, window.address, size, kind->pointer_type, flags, &window.region,
                   &for_gpu));
    CHECK(window.region && for_gpu == window.region && (intptr_t)for_gpu > 0);
    return window;
}

void window_free(const struct member *member, struct buffer *window)
{
    OK(gin->dereg_mr(member->group, window->region));
    window->kind->release(window);
}

uint64_t window_word(const struct buffer *window, unsigned index)
{
    return __atomic_load_n((uint64_t *)(void *)window->bytes + index, __ATOMIC_ACQUIRE);
}

enum net_result member_try_wait(const struct member *member, void *request)
{
    enum net_result result;
    int done = 0;
    AWAIT((result = gin->test(member->group, request, &done)) || done);
    return result;
}

void member_wait(const struct member *member, void *request)
{
    OK(member_try_wait(member, request));
}

void *member_signal(const struct member *member, int context_number, unsigned rank,
                    const struct buffer *words, unsigned index, uint64_t value)
{
    void *request;
    OK(gin->iput_signal(member->set, context_number, 0, NULL, 0, 0, NULL, rank, 8 * (uint64_t)index,
                        words->region, value, GIN_ADD, &request));
    return request;
}

bool member_has_error(const struct member *member)
{
    bool has_error;
    OK(gin->query_last_error(member->set, &has_error));
    return has_error;
}
