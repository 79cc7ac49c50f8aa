/* Functions that glibc 2.28 lacks, and that newer headers make our code and static libraries call.
 * Those headers would rename what is defined here, so none is included that declares it. */
#include <linux/fcntl.h>
#include <stddef.h>
#include <sys/syscall.h>

long syscall(long number, ...);

#define DEFINE(head) \
    head;            \
    head

/* On x86-64 and aarch64, glibc's struct stat is the kernel's. */
#define STAT(name, flags)                                                     \
    DEFINE(int name(const char *path, void *result))                          \
    {                                                                         \
        return (int)syscall(SYS_newfstatat, AT_FDCWD, path, result, (flags)); \
    }
STAT(stat, 0)
STAT(stat64, 0)
STAT(lstat64, AT_SYMLINK_NOFOLLOW)

DEFINE(int fstat64(int fd, void *result))
{
    return (int)syscall(SYS_fstat, fd, result);
}

/* For the seed of a hash table. So few bytes come whole. */
DEFINE(void arc4random_buf(void *bytes, size_t size))
{
    syscall(SYS_getrandom, bytes, size, 0);
}

/* From 2.38. They differ only in reading "0b" as a prefix. */
#define STRTO(type, name)                                                \
    type name(const char *text, char **end, int base);                   \
    DEFINE(type __isoc23_##name(const char *text, char **end, int base)) \
    {                                                                    \
        return name(text, end, base);                                    \
    }
STRTO(long, strtol)
STRTO(long long, strtoll)
STRTO(unsigned long, strtoul)
STRTO(unsigned long long, strtoull)

int __isoc99_vsscanf(const char *text, const char *format, __builtin_va_list arguments);
DEFINE(int __isoc23_sscanf(const char *text, const char *format, ...))
{
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    int count = __isoc99_vsscanf(text, format, arguments);
    __builtin_va_end(arguments);
    return count;
}
