/* Keeps the scheduler from moving a thread. */
#ifndef ONE_CPU_H
#define ONE_CPU_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sched.h>

#include "control.h"

static inline void stay_on_this_cpu(void)
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	MUST(sched_setaffinity(0, sizeof one, &one) == 0);
}

#endif
