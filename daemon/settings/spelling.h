/* How far apart two spellings are. Pure functions. */
#pragma once

/* The letters to add, drop, change or swap. Case does not count, and '-' is the same as '_'. */
unsigned spelling_distance(const char *a, const char *b);
