/* Reading one setting's value. Pure functions. */
#pragma once

#include "daemon/settings/keys.h"

/* Sets the key's field. On failure the field is garbage, and `why` names the key and the remedy. */
bool value_assign(struct settings *settings, const struct key *key, const char *text, int line,
                  struct error *why);
void value_copy(struct settings *to, const struct settings *from, const struct key *key);
bool value_equal(const struct settings *a, const struct settings *b, const struct key *key);
uint64_t value_digest(const struct settings *settings, const struct key *key);
bool value_is_list(const struct key *key);

/* Cuts the blanks from both ends, in place. */
char *text_trim(char *text);
