/* waits sleep|naps|lock|io|crowd|spin|pause COUNT [THREADS]
 *
 * Each thread waits in waiter(), under the name "t:MODE". It then prints as JSON how long it was in
 * there, and what the kernel counted meanwhile as its time on a CPU and in the run queue. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "control.h"
#include "one_cpu.h"

#define MAX_THREADS 512

static const char *mode;
static long count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static long nanoseconds(clockid_t clock)
{
	struct timespec now;
	MUST(clock_gettime(clock, &now) == 0);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long time_in_queue(int schedstat)
{
	char text[80] = "";
	long on_cpu, queued;
	MUST(pread(schedstat, text, sizeof text - 1, 0) > 0);
	MUST(sscanf(text, "%ld %ld", &on_cpu, &queued) == 2);
	return queued;
}

struct clocks {
	long now, ran, queued;
};

/* All of one moment: the thread has kept its CPU between them. */
static struct clocks read_clocks(int schedstat)
{
	struct clocks clocks;
	do {
		clocks.queued = time_in_queue(schedstat);
		clocks.ran = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
		clocks.now = nanoseconds(CLOCK_MONOTONIC);
	} while (clocks.queued != time_in_queue(schedstat));
	return clocks;
}

static inline __attribute__((always_inline)) int nap(long microseconds)
{
	const struct timespec length = { microseconds / 1000000, microseconds % 1000000 * 1000 };
	return nanosleep(&length, NULL);
}

static int is_mode(const char *name)
{
	return strcmp(mode, name) == 0;
}

/* A parent that has called vfork sleeps uninterruptibly, with no disk to depend on. */
static void wait_for_vfork(void)
{
	const long child = syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
	if (child == 0)
		_exit(prctl(PR_SET_NAME, "child") + nap(1000 * count));
	MUST(waitpid(child, NULL, 0) == child);
}

FRAME void waiter(void)
{
	const long cpu_end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 1000000 * count;
	if (is_mode("sleep")) {
		nap(1000 * count);
	} else if (is_mode("naps")) {
		for (long i = 0; i < count; i++)
			nap(300);
	} else if (is_mode("lock")) {
		MUST(pthread_mutex_lock(&lock) == 0);
		nap(1000 * count);
		MUST(pthread_mutex_unlock(&lock) == 0);
	} else if (is_mode("io")) {
		wait_for_vfork();
	} else if (is_mode("pause")) {
		pause_for_test();
	} else {
		while (nanoseconds(CLOCK_THREAD_CPUTIME_ID) < cpu_end)
			for (volatile int i = 0; i < 10000; i++) {
			}
	}
	NO_TAIL_CALL();
}

static void *measure(void *unused)
{
	char name[16];
	snprintf(name, sizeof name, "t:%s", mode);
	const int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
	/* From Linux 6.12, schedstat can count the rest of a sleep as queueing if the sleeper is moved. */
	if (is_mode("sleep") || is_mode("lock") || is_mode("io"))
		stay_on_this_cpu();
	MUST(prctl(PR_SET_NAME, name) == 0);
	const struct clocks start = read_clocks(schedstat);
	waiter();
	const struct clocks end = read_clocks(schedstat);
	MUST(prctl(PR_SET_NAME, "idle") == 0);
	close(schedstat);
	printf("{\"tid\": %d, \"start\": %ld, \"life\": %ld, \"ran\": %ld, \"queued\": %ld}\n", gettid(),
	       start.now, end.now - start.now, end.ran - start.ran, end.queued - start.queued);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t others[MAX_THREADS];
	MUST(argc >= 3);
	const int threads = argc > 3 ? atoi(argv[3]) : 1;
	MUST(threads <= MAX_THREADS);
	mode = argv[1];
	count = atol(argv[2]);
	if (is_mode("crowd"))
		stay_on_this_cpu();
	for (int i = 1; i < threads; i++)
		MUST(pthread_create(&others[i], NULL, measure, NULL) == 0);
	measure(NULL);
	for (int i = 1; i < threads; i++)
		MUST(pthread_join(others[i], NULL) == 0);
	return 0;
}
