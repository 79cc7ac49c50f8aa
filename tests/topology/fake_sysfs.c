#include "tests/topology/fake_sysfs.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/topology/sysfs.h"

static char root[PATH_MAX];
static struct topology topology;

int fake_set_up(void **state)
{
    (void)state;
    return mkdtemp(sysfs_path(root, "/tmp/ferry-sysfs-XXXXXX")) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int fake_tear_down(void **state)
{
    (void)state;
    topology_free(&topology);
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *fake_root(void)
{
    return root;
}

static char *prepare(char path[PATH_MAX], const char *relative)
{
    sysfs_path(path, "%s/%s", root, relative);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

static void write_line(const char *relative, const char *mode, const char *text)
{
    char path[PATH_MAX];
    FILE *file = fopen(prepare(path, relative), mode);
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

void fake_file(const char *text, const char *format, ...)
{
    char relative[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(relative, sizeof relative, format, arguments);
    va_end(arguments);
    if (text)
        write_line(relative, "w", text);
}

void fake_link(const char *path, const char *target)
{
    char from[PATH_MAX], to[PATH_MAX];
    assert_int_equal(symlink(sysfs_path(to, "%s/%s", root, target), prepare(from, path)), 0);
}

void fake_port(const char *device, unsigned port, const char *link_layer, const char *rate)
{
    fake_file("4: ACTIVE", "class/infiniband/%s/ports/%u/state", device, port);
    fake_file(link_layer, "class/infiniband/%s/ports/%u/link_layer", device, port);
    fake_file(rate, "class/infiniband/%s/ports/%u/rate", device, port);
}

void fake_gid(const char *device, int slot, const char *address, const char *type,
              const char *interface)
{
    fake_file(address, "class/infiniband/%s/ports/1/gids/%d", device, slot);
    fake_file(type, "class/infiniband/%s/ports/1/gid_attrs/types/%d", device, slot);
    fake_file(interface, "class/infiniband/%s/ports/1/gid_attrs/ndevs/%d", device, slot);
}

void fake_attach(const char *class, const char *name, const char *path)
{
    char link[PATH_MAX], target[PATH_MAX];
    fake_file("", "devices/%s/uevent", path);
    fake_link(sysfs_path(link, "class/%s/%s/device", class, name),
              sysfs_path(target, "devices/%s", path));
}

void fake_interface(const char *name, const char *state, const char *address)
{
    char line[PATH_MAX];
    fake_file(state, "class/net/%s/operstate", name);
    if (address)
        write_line(TOPOLOGY_ADDRESS_FILE, "a", sysfs_path(line, "%s %s", name, address));
}

const struct topology *fake_read(void)
{
    topology_free(&topology);
    assert_true(topology_read(&topology, root));
    return &topology;
}
