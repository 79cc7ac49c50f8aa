/* Undoing what editors do to a text file. Any thread. */
#pragma once

#include <stdio.h>

#include "common/error.h"

enum {
    TEXT_FILE_MAX = 1 << 20
};

/* Takes UTF-8, UTF-16 or an 8-bit encoding. Gives a string, which the caller frees, with \n for
 * every line end and with typographic spaces, quotes and dashes made plain; NULL if it is no text.
 */
char *encoding_make_plain(const char *bytes, size_t size, struct error *why);
/* The same for the rest of a file. The message does not name it. */
char *encoding_read_file(FILE *file, struct error *why);
