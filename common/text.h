/* Text that came from another process. Any thread. */
#pragma once

/* Replaces, in place, control characters and bytes that are not UTF-8 with '?'. */
void text_make_plain(char *text);
