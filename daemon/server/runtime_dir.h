/* The runtime directory: the lock that makes a daemon its only owner, the listening sockets, and
 * the little that a daemon leaves for its successor. The control thread's. */
#pragma once

#include "daemon/settings/settings.h"

enum listener {
    LISTENER_ADMIN,
    LISTENER_CLIENT,
    LISTENER_PEER,
    LISTENERS,
};

struct runtime_dir {
    const char *path;
    int fd, lock;
    int listeners[LISTENERS];
    /* systemd made it, so it stays when the daemon goes. */
    bool activated[LISTENERS];
    /* Another daemon has run here, and may have left jobs running. */
    bool had_daemon;
    /* What peers are told to dial. */
    struct socket_address advertised;
    /* No interface has that address. */
    bool advertises_stranger;
};

bool runtime_dir_open(struct runtime_dir *dir, const char *path, const struct settings *settings,
                      struct error *why);
void runtime_dir_close(struct runtime_dir *dir);

/* Returns a listening socket, or -1 with errno set, and sets the address's port to the one that it
 * got. With `may_be_absent`, no interface need have the address yet. */
int listen_at(struct socket_address *address, bool may_be_absent);

/* Small numbers that outlive the daemon. One that was never saved is 0. */
unsigned runtime_dir_load(const struct runtime_dir *dir, const char *name);
void runtime_dir_save(const struct runtime_dir *dir, const char *name, unsigned value);

/* The same for a line of text. Loading is false if there is none, and saving NULL removes it. */
bool runtime_dir_load_text(const struct runtime_dir *dir, const char *name, char *text,
                           size_t size);
void runtime_dir_save_text(const struct runtime_dir *dir, const char *name, const char *text);

/* Leaves jobs a copy of `file` if that is not empty, or else `text` if that is not NULL. */
bool runtime_dir_offer_topology(const struct runtime_dir *dir, const char *file, const char *text,
                                struct error *why);
