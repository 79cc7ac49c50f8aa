/* What the data path of client.h gives the rest of the library. */
#pragma once

#include "client/lib/objects.h"

/* Unties the end's requests from `registration`, or with NULL from every one, and returns true if
 * any of them was unfinished. The caller must then fail or close the end. Called with the session's
 * lock, while no thread tests those requests. */
bool requests_untie(struct end *end, const struct registration *registration);
