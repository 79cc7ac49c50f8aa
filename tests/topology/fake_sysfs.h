/* A made-up /sys in a temporary directory, one to a test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/topology/topology.h"

#define sysfs_test(name) cmocka_unit_test_setup_teardown(name, fake_set_up, fake_tear_down)

int fake_set_up(void **state);
int fake_tear_down(void **state);

const char *fake_root(void);
/* Paths are relative to the root; missing directories are made. */
__attribute__((format(printf, 2, 3))) void fake_file(const char *text, const char *format, ...);
void fake_link(const char *path, const char *target);

/* An active port with no GIDs. */
void fake_port(const char *device, unsigned port, const char *link_layer, const char *rate);
/* On port 1. NULL leaves a file out. */
void fake_gid(const char *device, int slot, const char *address, const char *type,
              const char *interface);
/* Puts class/CLASS/NAME on the PCI function at devices/PATH. */
void fake_attach(const char *class, const char *name, const char *path);
/* `address` is ADDRESS/BITS, or NULL. */
void fake_interface(const char *name, const char *state, const char *address);

/* Valid until the next call or the test's end. */
const struct topology *fake_read(void);
