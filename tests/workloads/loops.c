/* loops compute|syscalls|execs|mappings|faults|threads|switches COUNT
 *
 * Does a fixed amount of one kind of work, and prints the seconds that it took. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "chain.h"
#include "control.h"
#include "one_cpu.h"

#define THREAD_STACK_BYTES (128 << 10)
#define PAGES_AT_ONCE 250

static pthread_barrier_t all_started;

FRAME void compute(long count)
{
	unsigned long state = 1;
	for (long i = 0; i < count; i++) {
		state = state * 6364136223846793005UL + 1;
		__asm__ volatile("" : "+r"(state));
	}
}

FRAME void make_syscalls(long count)
{
	for (long i = 0; i < count; i++)
		bare_syscall(SYS_getppid, 0, NULL);
}

FRAME void fork_and_exec(long count)
{
	for (long i = 0; i < count; i++) {
		int status = 0;
		const pid_t child = fork();
		if (child == 0)
			MUST(execl("/bin/true", "true", NULL) == 0);
		MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
	}
}

/* Takes exactly `count` page faults, which are the only ones in this function. */
FRAME void take_faults(long count)
{
	const long page = sysconf(_SC_PAGESIZE), size = PAGES_AT_ONCE * page;
	/* cppcheck-suppress invalidFunctionArg ; an anonymous mapping has no descriptor */
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(memory != MAP_FAILED);
	madvise(memory, size, MADV_NOHUGEPAGE);
	for (long i = 0; i < count; i++) {
		if (i % PAGES_AT_ONCE == 0)
			madvise(memory, size, MADV_DONTNEED);
		((volatile char *)memory)[i % PAGES_AT_ONCE * page] = 1;
	}
}

static void *live_together(void *unused)
{
	pthread_barrier_wait(&all_started);
	TAGGED(outer_)(0);
	return unused;
}

FRAME void start_threads(long count)
{
	pthread_attr_t small;
	pthread_t *threads = calloc(count, sizeof *threads);
	MUST(threads != NULL && pthread_attr_init(&small) == 0);
	MUST(pthread_attr_setstacksize(&small, THREAD_STACK_BYTES) == 0);
	MUST(pthread_barrier_init(&all_started, NULL, count) == 0);
	for (long i = 0; i < count; i++)
		MUST(pthread_create(&threads[i], &small, live_together, NULL) == 0);
	for (long i = 0; i < count; i++)
		MUST(pthread_join(threads[i], NULL) == 0);
	free(threads);
}

FRAME void map_and_unmap(long count)
{
	for (long i = 0; i < count; i++) {
		/* cppcheck-suppress invalidFunctionArg ; anonymous memory has the descriptor -1 */
		void *memory = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		MUST(memory != MAP_FAILED && munmap(memory, 8192) == 0);
	}
}

/* Two processes on one CPU hand a byte back and forth, which takes two switches each time. */
FRAME void take_turns(long count)
{
	int there[2], back[2];
	char byte = 0;
	stay_on_this_cpu();
	MUST(pipe(there) == 0 && pipe(back) == 0);
	const pid_t child = fork();
	const int in = child ? back[0] : there[0], out = child ? there[1] : back[1];
	MUST(child >= 0 && (child == 0 || write(out, &byte, 1) == 1));
	for (long i = 0; i < count / 2; i++)
		MUST(read(in, &byte, 1) == 1 && write(out, &byte, 1) == 1);
	if (child == 0)
		_exit(0);
	MUST(waitpid(child, NULL, 0) == child);
}

static double seconds(void)
{
	struct timespec now;
	MUST(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
	return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(long);
	} kinds[] = {
		{ "compute", compute },	   { "syscalls", make_syscalls }, { "execs", fork_and_exec },
		{ "faults", take_faults }, { "threads", start_threads },	  { "mappings", map_and_unmap },
		{ "switches", take_turns },
	};
	MUST(argc == 3);
	for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
		if (strcmp(argv[1], kinds[i].name) != 0)
			continue;
		const double start = seconds();
		kinds[i].run(atol(argv[2]));
		printf("%f\n", seconds() - start);
		return 0;
	}
	return 2;
}
