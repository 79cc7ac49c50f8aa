/* The command thread's loop. */
#pragma once

/* Answers commands until it is told to quit, or until standard input ends. */
void server_run(int listener);
