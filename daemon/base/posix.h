/* A stand-in for closefrom, which glibc 2.28 lacks. */
#pragma once

/* In a process of one thread. */
void close_from(int lowest);
