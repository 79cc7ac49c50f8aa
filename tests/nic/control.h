/* Emulated NICs for a cmocka test; README.md has the settings and counters. A process has one
 * fabric at a time, and its children inherit it. Any thread may call, except where noted. A call
 * that cannot be carried out fails the test.
 *
 * A `target` is NODE/NIC or NODE/NIC:PORT, and may be a shell pattern: "0/mlx5_0", "1/mlx5_[23]".
 * "*" is every NIC of every node. */
#pragma once

#include <stdbool.h>

#include "tests/nic/inspect.h"

/* `machine` is a name from machines/, a path, or the text of a description (which has a newline).
 * `options` are those of `emulated-nic run`, separated by spaces, or NULL. This process is then on
 * node 0, as by emu_select. The fabric ends with this process at the latest. */
void emu_start(const char *machine, const char *options);
/* Ends a fabric from emu_start. Fails the test if there was a violation that was not taken. */
void emu_stop(void);
/* True after emu_start, and under `emulated-nic run`. */
bool emu_running(void);

/* Makes ibv_get_device_list show this node's NICs, and puts the stand-in libraries on the path of
 * programs started later. What is open stays open. It sets the environment, so mind other threads.
 */
void emu_select(unsigned node);
/* What stands for /sys and /dev/infiniband on a node. They last until the fabric ends. */
const char *emu_sysfs(unsigned node);
const char *emu_devices(unsigned node);
/* Why emu_enter cannot work here, or NULL. */
const char *emu_cannot_enter(void);
/* emu_select, and a private mount namespace with those two in place, for the calling thread and
 * whatever it starts. */
void emu_enter(unsigned node);

/* Applies settings and actions, separated by spaces: emu_set("0/mlx5_0", "lose=%dms", 600). When it
 * returns, sysfs has changed and the events are queued. */
__attribute__((format(printf, 2, 3))) void emu_set(const char *target, const char *format, ...);

/* A counter's sum over the target's NICs. It too may be a pattern: "write*_bytes". */
uint64_t emu_count(const char *target, const char *counter);
/* How many firmware commands there were. `command` and `thread`, which is the calling thread's
 * name, are shell patterns: emu_commands("*", "*_qp", "ferry-w*"). */
uint64_t emu_commands(const char *target, const char *command, const char *thread);
/* The violations since the last call, one to a line, or "". It lasts until the next call. */
const char *emu_take_violations(void);

/* Live objects, oldest first. Both return how many there are, and fill in at most `capacity`. */
unsigned emu_qps(const char *target, struct emu_qp *qps, unsigned capacity);
unsigned emu_mrs(const char *target, struct emu_mr *mrs, unsigned capacity);

/* A descriptor that NICs take for a dma-buf of this GPU, with no CUDA driver. The caller owns it,
 * and may mmap `size` bytes of it to see the "GPU's" memory. */
int emu_dmabuf(unsigned gpu, size_t size);
