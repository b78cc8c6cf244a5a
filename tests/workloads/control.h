/* Lets a test hold a workload at a known point, and makes failures loud. */
#ifndef CONTROL_H
#define CONTROL_H

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

#define MUST(condition) must(condition, #condition)

static inline void must(int holds, const char *what)
{
	if (!holds) {
		perror(what);
		exit(1);
	}
}

/* Says "paused", and sleeps until the test sends a byte. */
static inline void pause_for_test(void)
{
	char byte;
	MUST(write(STDOUT_FILENO, "paused\n", 7) == 7);
	MUST(read(STDIN_FILENO, &byte, 1) == 1);
}

/* The same, but busy, so that the test can see from the samples that a recorder has attached. */
static inline void warm_up_for_test(void)
{
	char byte;
	struct pollfd input = { STDIN_FILENO, POLLIN, 0 };
	MUST(write(STDOUT_FILENO, "paused\n", 7) == 7);
	while (poll(&input, 1, 10) == 0)
		spin("warming", 2);
	MUST(read(STDIN_FILENO, &byte, 1) == 1);
}

#endif
