/* A view is a tmpfs in which the node's tree and the real one are merged. A directory that only one
 * of them has is bound whole, so that its changes show. */
#include "tests/nic/view.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/nic/bus/message.h"

#define MARK ".emulated-nic"

struct merge {
    char own[PATH_MAX], view[PATH_MAX];
    bool keeps_real_sysfs;
    struct error *why;
};

static char *join(char path[PATH_MAX], const char *first, const char *second)
{
    snprintf(path, PATH_MAX, "%s%s", first, second);
    return path;
}

static bool is_hidden(const struct merge *merge, const char *path)
{
    static const char rdma[] =
        "@(/dev/infiniband|/sys/class/infiniband*|/sys/devices/virtual/dmi|/sys/module/nv*_*mem*)";
    static const char machine[] = "/sys/@(devices/pci*|bus/pci|class/pci_bus|devices/system/node)";
    return fnmatch(rdma, path, FNM_EXTMATCH | FNM_PATHNAME) == 0 ||
           (!merge->keeps_real_sysfs && fnmatch(machine, path, FNM_EXTMATCH | FNM_PATHNAME) == 0);
}

static bool show(const char *source, mode_t mode, const char *place)
{
    char link[PATH_MAX] = "";
    if (S_ISLNK(mode))
        return readlink(source, link, sizeof link - 1) > 0 && symlink(link, place) == 0;
    /* Bound elsewhere, it would not find its pts directory. */
    if (strcmp(source, "/dev/ptmx") == 0)
        return symlink("pts/ptmx", place) == 0;
    int made = S_ISDIR(mode) ? mkdir(place, 0755) : close(creat(place, 0644));
    return made == 0 && mount(source, place, NULL, MS_BIND | MS_REC, NULL) == 0;
}

static bool merge_directory(const struct merge *merge, const char *path);

static bool merge_entry(const struct merge *merge, const char *path)
{
    char own[PATH_MAX], place[PATH_MAX];
    struct stat ours, real;
    bool is_ours = lstat(join(own, merge->own, path), &ours) == 0;
    bool is_real = !is_hidden(merge, path) && lstat(path, &real) == 0;
    join(place, merge->view, path);
    if (is_ours && is_real && S_ISDIR(ours.st_mode) && S_ISDIR(real.st_mode))
        return mkdir(place, 0755) == 0 && merge_directory(merge, path);
    /* What is real may vanish meanwhile, or be closed to us; it is not missed. */
    if (!is_ours && is_real)
        show(path, real.st_mode, place);
    return !is_ours || show(own, ours.st_mode, place) ||
           failed(merge->why, ERROR_SYSTEM, "cannot show %s: %s", path, strerror(errno));
}

static bool merge_directory(const struct merge *merge, const char *path)
{
    bool ok = true;
    for (int side = 0; side < 2; side++) {
        char below[PATH_MAX], place[PATH_MAX];
        struct stat about;
        DIR *directory = opendir(join(below, side ? "" : merge->own, path));
        for (struct dirent *entry; ok && directory && (entry = readdir(directory));) {
            snprintf(below, sizeof below, "%s/%s", path, entry->d_name);
            if (lstat(join(place, merge->view, below), &about) != 0)
                ok = merge_entry(merge, below);
        }
        if (directory)
            closedir(directory);
    }
    return ok;
}

/* Takes away the view of a node that was entered before. */
static bool uncover(const char *top)
{
    char mark[PATH_MAX];
    return access(join(mark, top, "/" MARK), F_OK) != 0 || umount2(top, MNT_DETACH) == 0;
}

static bool cover(const struct merge *merge, const char *top)
{
    char place[PATH_MAX], mark[PATH_MAX];
    join(place, merge->view, top);
    error_set(merge->why, ERROR_SYSTEM, "cannot mount over %s", top);
    return mkdir(place, 0755) == 0 && mount("tmpfs", place, "tmpfs", 0, "mode=755") == 0 &&
           merge_directory(merge, top) && mkdir(join(mark, place, "/" MARK), 0755) == 0 &&
           mount(place, top, NULL, MS_MOVE, NULL) == 0;
}

bool view_select(unsigned node, struct error *why)
{
    const char *directory = getenv(FABRIC_VARIABLE), *others = getenv("LD_LIBRARY_PATH");
    char text[2 * PATH_MAX];
    if (!directory)
        return failed(why, ERROR_SYSTEM, "there is no fabric: " FABRIC_VARIABLE " is not set");
    snprintf(text, sizeof text, "%s/%u", directory, node);
    if (access(text, F_OK) != 0)
        return failed(why, ERROR_SYSTEM, "the fabric has no node %u", node);
    setenv(NODE_VARIABLE, basename(text), 1);
    if (others && strncmp(others, directory, strlen(directory)) == 0)
        return true;
    snprintf(text, sizeof text, "%s/lib%s%s", directory, others ? ":" : "", others ?: "");
    setenv("LD_LIBRARY_PATH", text, 1);
    return true;
}

bool view_enter(unsigned node, struct error *why)
{
    const char *directory = getenv(FABRIC_VARIABLE);
    struct merge merge = {.why = why};
    if (!view_select(node, why))
        return false;
    snprintf(merge.own, sizeof merge.own, "%s/%u", directory, node);
    merge.keeps_real_sysfs = !access(join(merge.view, directory, "/" VIEW_KEEPS_REAL_SYSFS), F_OK);
    join(merge.view, directory, "/" VIEW_WORKSHOP);
    /* The workshop may lie below /dev, and must not be bound into itself. */
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        !uncover("/sys") || !uncover("/dev") || mount("tmpfs", merge.view, "tmpfs", 0, NULL) ||
        mount(NULL, merge.view, NULL, MS_UNBINDABLE, NULL))
        return failed(why, ERROR_SYSTEM, "cannot make a mount namespace, which needs root: %s",
                      strerror(errno));
    mode_t mask = umask(022);
    bool covered = cover(&merge, "/sys") && cover(&merge, "/dev");
    umask(mask);
    umount2(merge.view, MNT_DETACH);
    return covered;
}
