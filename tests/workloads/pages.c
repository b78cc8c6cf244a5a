/* Makes memory resident in several ways, 32 MiB in each. With an argument, it grows until it is killed. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>

#include "control.h"

#define SIZE (32 << 20)
#define OWN_FRAME __attribute__((noipa))

static inline __attribute__((always_inline)) char *take(int flags, int advice)
{
	// cppcheck-suppress invalidFunctionArg
	char *start = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
	MUST(start != MAP_FAILED);
	madvise(start, SIZE, advice);
	for (volatile char *page = start; page < start + SIZE; page += 4096)
		*page = 1;
	return start;
}

OWN_FRAME static void touch(void)
{
	take(MAP_PRIVATE, MADV_NOHUGEPAGE);
}

OWN_FRAME static void populate(void)
{
	take(MAP_PRIVATE | MAP_POPULATE, MADV_NORMAL);
}

OWN_FRAME static void huge(void)
{
	take(MAP_PRIVATE, MADV_HUGEPAGE);
}

OWN_FRAME static void returned(void)
{
	MUST(munmap(take(MAP_PRIVATE, MADV_NOHUGEPAGE), SIZE) == 0);
}

OWN_FRAME static void fill_tmpfs(void)
{
	MUST(fallocate(memfd_create("filled", 0), 0, 0, SIZE) == 0);
}

int main(int argc, char **argv)
{
	(void)argv;
	pause_for_test();
	for (int round = 0; argc > 1 && round < 16; round++)
		touch();
	touch();
	populate();
	huge();
	returned();
	fill_tmpfs();
	pause_for_test();
}
