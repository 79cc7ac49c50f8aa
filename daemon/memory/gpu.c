#include "daemon/memory/gpu.h"

#include <pthread.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu gpus[GPUS_MAX];
static int listed_count;

bool gpu_check(int result, const char *doing, struct error *why)
{
    return result == CUDA_OK ||
           failed(why, ERROR_GPU, "cannot %s: %s", doing, cuda_error_name(result));
}

static bool list_gpus_locked(struct error *why)
{
    const char *missing;
    int count;
    if (listed_count)
        return true;
    const struct cuda *cuda = cuda_load(&missing);
    if (!cuda)
        return failed(why, ERROR_GPU, "%s", missing);
    if (!gpu_check(cuda->init(0), "start the CUDA driver", why) ||
        !gpu_check(cuda->device_count(&count), "count the GPUs", why))
        return false;
    for (; listed_count < count && listed_count < GPUS_MAX; listed_count++) {
        gpus[listed_count] = (struct gpu){.cuda = cuda, .ordinal = listed_count};
        cuda->device_uuid(gpus[listed_count].uuid, listed_count);
    }
    return listed_count || failed(why, ERROR_GPU, "the CUDA driver finds no GPU");
}

static bool list_gpus(struct error *why)
{
    pthread_mutex_lock(&lock);
    bool listed = list_gpus_locked(why);
    pthread_mutex_unlock(&lock);
    return listed;
}

static struct gpu *with_context(struct gpu *gpu, struct error *why)
{
    pthread_mutex_lock(&lock);
    bool ready = gpu->context || gpu_check(gpu->cuda->context_retain(&gpu->context, gpu->ordinal),
                                           "create a CUDA context", why);
    pthread_mutex_unlock(&lock);
    return ready ? gpu : NULL;
}

struct gpu *gpu_open(const uint8_t *uuid, size_t uuid_size, struct error *why)
{
    if (!list_gpus(why))
        return NULL;
    for (int i = 0; i < listed_count; i++)
        if (uuid_size == CUDA_UUID_SIZE && memcmp(uuid, gpus[i].uuid, CUDA_UUID_SIZE) == 0)
            return with_context(&gpus[i], why);
    error_set(why, ERROR_GPU,
              "the daemon cannot see the job's GPU; check its CUDA_VISIBLE_DEVICES");
    return NULL;
}

int gpus_found(struct error *why)
{
    return list_gpus(why) ? listed_count : 0;
}

bool gpu_has_dmabuf(int ordinal)
{
    int has = 0;
    return gpus[ordinal].cuda->device_attribute(&has, CUDA_DEVICE_HAS_DMABUF, ordinal) == CUDA_OK &&
           has;
}

struct gpu *gpu_open_ordinal(int ordinal, struct error *why)
{
    return ordinal < gpus_found(why) ? with_context(&gpus[ordinal], why) : NULL;
}

bool gpu_open_all(struct error *why)
{
    bool opened = list_gpus(why);
    for (int i = 0; opened && i < listed_count; i++)
        opened = with_context(&gpus[i], why);
    return opened;
}

void gpu_enter(const struct gpu *gpu)
{
    gpu->cuda->context_set(gpu->context);
}

bool gpu_pin(struct gpu *gpu, void *memory, size_t size, struct error *why)
{
    gpu_enter(gpu);
    return gpu_check(gpu->cuda->host_pin(memory, size, CUDA_HOST_PORTABLE), "pin staging memory",
                     why);
}

void gpu_unpin(struct gpu *gpu, void *memory)
{
    gpu_enter(gpu);
    gpu->cuda->host_unpin(memory);
}
