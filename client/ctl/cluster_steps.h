/* The steps of a check, in their order. Those that ask return false if this node's daemon fails. */
#pragma once

#include "client/ctl/cluster.h"

/* cluster_survey.c: asks each host what it is, and compares them. */
bool survey_hosts(struct cluster *cluster);
/* cluster_reach.c: pings between many pairs of hosts. */
bool test_reach(struct cluster *cluster);
/* cluster_speed.c: rounds in which each host has one partner. */
bool test_speed(struct cluster *cluster);
/* cluster_blame.c: turns bad links into findings about nodes, NICs and pairs. */
void blame(struct cluster *cluster, enum test test);
void find_typical_round_trip(struct cluster *cluster);
bool has_long_round_trip(const struct cluster *cluster, const struct rail *rail);
void blame_latency(struct cluster *cluster);
bool is_slow(const struct cluster *cluster, uint64_t bits_per_second);
/* cluster_show.c. */
PRINTF_LIKE(2) void show_progress(const struct cluster *cluster, const char *format, ...);
void show_results(const struct cluster *cluster);
