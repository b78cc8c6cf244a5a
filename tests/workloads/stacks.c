/* stacks signal|deep MILLISECONDS: runs the chain on a stack that is hard to unwind. */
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

int main(int argc, char **argv)
{
	MUST(argc == 3);
	milliseconds = atol(argv[2]);
	if (strcmp(argv[1], "signal") == 0)
		interrupt_self();
	else
		descend(DEPTH);
	return 0;
}
