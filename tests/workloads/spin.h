/* Burns CPU time without calling anything, so that all of it falls in the caller. */
#ifndef SPIN_H
#define SPIN_H

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#define FRAME static __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))
#define NO_TAIL_CALL() __asm__ volatile("")

/* A sample in the kernel has the address of the next instruction. The nop keeps that one in here. */
INLINED void bare_syscall(long number, long first, const void *second)
{
#ifdef __aarch64__
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0") = first;
	register const void *x1 __asm__("x1") = second;
	__asm__ volatile("svc 0\nnop" : "+r"(x0) : "r"(x8), "r"(x1) : "memory");
#else
	__asm__ volatile("syscall\nnop"
			 : "+a"(number)
			 : "D"(first), "S"(second)
			 : "rcx", "r11", "memory");
#endif
}

INLINED long cpu_microseconds(void)
{
	struct timespec now = { 0, 0 };
	bare_syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

INLINED void spin(const char *thread_name, long milliseconds)
{
	const long end = cpu_microseconds() + milliseconds * 1000;
	bare_syscall(SYS_prctl, PR_SET_NAME, thread_name);
	do {
		for (volatile int round = 0; round < 50000; round++)
			;
	} while (cpu_microseconds() < end);
	bare_syscall(SYS_prctl, PR_SET_NAME, "resting");
}

#endif
