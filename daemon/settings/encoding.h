/* Undoing what editors do to a text file. Pure functions. */
#pragma once

#include <stddef.h>

#include "common/error.h"

/* Takes UTF-8, UTF-16 or an 8-bit encoding. Gives a string, which the caller frees, with \n for
 * every line end and with typographic spaces, quotes and dashes made plain; NULL if it is no text.
 */
char *encoding_make_plain(const char *bytes, size_t size, struct error *why);
