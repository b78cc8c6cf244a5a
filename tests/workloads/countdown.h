/* Generated code that works at any address, and a way to run it under a thread name. */
#ifndef COUNTDOWN_H
#define COUNTDOWN_H

#include <stdint.h>
#include <string.h>

#include "control.h"

/* Counts its argument down to zero. */
#ifdef __aarch64__
#define MACHINE 183
static const uint32_t countdown[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#else
#define MACHINE 62
static const uint8_t countdown[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#endif

static inline void write_countdown(char *code)
{
	memcpy(code, countdown, sizeof countdown);
	__builtin___clear_cache(code, code + sizeof countdown);
}

/* Under the thread's name, a sample is in this function or in the generated code. */
FRAME void run_code(uintptr_t code, const char *tag, long milliseconds)
{
	char name[16];
	const long end = cpu_microseconds() + milliseconds * 1000;

	snprintf(name, sizeof name, "t:%s", tag);
	bare_syscall(SYS_prctl, PR_SET_NAME, name);
	while (cpu_microseconds() < end)
		((void (*)(long))code)(2000000);
	bare_syscall(SYS_prctl, PR_SET_NAME, "resting");
}

#endif
