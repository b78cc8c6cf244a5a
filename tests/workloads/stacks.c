/* stacks KIND MILLISECONDS [again]: runs the chain on a stack that is hard to unwind. KIND is a depth,
 * deep, signal, realigned, thread, merged, buffer or calls. With "again", it waits for the test and
 * repeats. */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "chain.h"
#include "control.h"

#define DEPTH 40

static long milliseconds;

FRAME void on_signal(int number)
{
	(void)number;
	TAGGED(outer_)(milliseconds);
	NO_TAIL_CALL();
}

FRAME void interrupt_self(void)
{
	MUST(signal(SIGUSR1, on_signal) != SIG_ERR && raise(SIGUSR1) == 0);
}

/* Each frame holds a secret, and code addresses that would fool an unwinder that guesses. */
FRAME void descend(int depth)
{
	char secret[64];
	const char *bait[8];
	for (int i = 0; i < 8; i++)
		bait[i] = (const char *)interrupt_self + 8;
	snprintf(secret, sizeof secret, "secret-%s", "on-the-stack");
	__asm__ volatile("" : : "r"(secret), "r"(bait) : "memory");
	if (depth > 1)
		descend(depth - 1);
	else
		TAGGED(outer_)(milliseconds);
	NO_TAIL_CALL();
}

/* With both kinds of variable, the compiler stores the frame's address in the frame. */
FRAME void realign(int size)
{
	char aligned[64] __attribute__((aligned(256))) = "", sized[size];
	sized[0] = 0;
	__asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
	TAGGED(outer_)(milliseconds);
	NO_TAIL_CALL();
}

FRAME void *in_thread(void *unused)
{
	TAGGED(outer_)(milliseconds);
	NO_TAIL_CALL();
	return unused;
}

FRAME void *in_deep_thread(void *unused)
{
	descend(10 * DEPTH);
	NO_TAIL_CALL();
	return unused;
}

/* Its frame alone is larger than any copy of the stack. */
FRAME void *with_buffer(void *unused)
{
	char buffer[2 << 20];
	memset(buffer, 1, sizeof buffer);
	__asm__ volatile("" : : "r"(buffer) : "memory");
	descend(10 * DEPTH);
	NO_TAIL_CALL();
	return unused;
}

/* The kernel merges a thread's stack with a mapping after it, so that the stack's end does not show. */
static void run_on_merged_stack(void)
{
	static char memory[8 << 20];
	pthread_attr_t attributes;
	pthread_t thread;
	MUST(pthread_attr_init(&attributes) == 0 && pthread_attr_setstack(&attributes, memory, 1 << 20) == 0);
	MUST(pthread_create(&thread, &attributes, in_deep_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

/* Most of its instructions are its prologue and its epilogue. */
FRAME size_t brief(const char *text)
{
	struct timespec now;
#ifdef __x86_64__
	__asm__ volatile("" : : : "rbx", "r12", "r13", "r14", "r15");
#endif
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return strlen(text) + 1;
}

FRAME void call_briefly(void)
{
	const long end = cpu_microseconds() + milliseconds * 1000;
	bare_syscall(SYS_prctl, PR_SET_NAME, "t:calls");
	while (cpu_microseconds() < end)
		for (int call = 0; call < 10000; call++)
			MUST(brief("") == 1);
	bare_syscall(SYS_prctl, PR_SET_NAME, "resting");
}

INLINED void run(const char *kind)
{
	pthread_t thread;
	if (strcmp(kind, "signal") == 0)
		interrupt_self();
	else if (strcmp(kind, "realigned") == 0)
		realign(strlen(kind));
	else if (strcmp(kind, "thread") == 0)
		MUST(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
	else if (strcmp(kind, "merged") == 0)
		run_on_merged_stack();
	else if (strcmp(kind, "buffer") == 0)
		MUST(pthread_create(&thread, NULL, with_buffer, NULL) == 0 && pthread_join(thread, NULL) == 0);
	else if (strcmp(kind, "calls") == 0)
		call_briefly();
	else
		descend(strcmp(kind, "deep") == 0 ? DEPTH : atoi(kind));
}

int main(int argc, char **argv)
{
	MUST(argc >= 3);
	milliseconds = atol(argv[2]);
	for (int round = 3; round <= argc; round++) {
		if (round > 3)
			pause_for_test();
		run(argv[1]);
	}
	return 0;
}
