/* A client can pass any file, and using or even closing one may wait on that client: a socket that
 * lingers, a file on its own FUSE mount, or a socket that holds such a file. Any thread. */
#pragma once

/* Returns `fd` if it is of a kind that jobs pass. Otherwise disposes of it and returns -1. */
int foreign_fd_screen(int fd);
/* Closes a client's socket, whose unread messages may hold such files. */
void foreign_socket_close(int socket);
/* Closes it on another thread. Even a memfd takes long, if its memory goes with it. Returns 0. */
int foreign_fd_close(int fd);
