/* A tiny JIT compiler, which does what its arguments say, in order. Its code is at one address.
 *
 *   anonymous, memfd  make the code, in this kind of memory     pause   wait for the test
 *   map TAG           call it jit_TAG in the perf map            dump TAG  the same, in a jitdump
 *   run TAG MS        run it, in a thread named t:TAG
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "control.h"

#define CODE_ADDRESS 0x20000000UL
#define CODE_SPACE 4096

/* Counts its argument down to zero. */
#ifdef __aarch64__
#define MACHINE 183
static const uint32_t countdown[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#else
#define MACHINE 62
static const uint8_t countdown[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#endif

static void make_code(int flags, int file)
{
	const int access = PROT_READ | PROT_WRITE | PROT_EXEC;
	/* cppcheck-suppress invalidFunctionArg ; anonymous memory has the descriptor -1 */
	char *code = mmap((void *)CODE_ADDRESS, CODE_SPACE, access, flags | MAP_FIXED, file, 0);
	MUST(code != MAP_FAILED);
	memcpy(code, countdown, sizeof countdown);
	__builtin___clear_cache(code, code + sizeof countdown);
}

static int append_to(const char *pattern)
{
	char path[64];
	snprintf(path, sizeof path, pattern, getpid());
	const int file = open(path, O_RDWR | O_CREAT | O_APPEND, 0644);
	MUST(file >= 0);
	return file;
}

static void add_to_map(const char *tag)
{
	const int map = append_to("/tmp/perf-%d.map");
	MUST(dprintf(map, "%lx %zx jit_%s\n", CODE_ADDRESS, sizeof countdown, tag) > 0);
	close(map);
}

static uint64_t timestamp(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void add_to_dump(const char *tag)
{
	static uint64_t loads;
	const int dump = append_to("/tmp/jit-%d.dump");
	if (loads == 0) {
		const uint32_t header[] = { 0x4A695444, 1, 40, MACHINE, 0, getpid() };
		const uint64_t time_and_flags[] = { timestamp(), 0 };
		MUST(write(dump, header, sizeof header) > 0);
		MUST(write(dump, time_and_flags, sizeof time_and_flags) > 0);
		/* This mapping is how a profiler learns of the file. */
		static const void *marker;
		marker = mmap(NULL, CODE_SPACE, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
		MUST(marker != MAP_FAILED);
	}
	const uint64_t size = 56 + strlen("jit_") + strlen(tag) + 1 + sizeof countdown;
	const uint64_t pid_and_tid = (uint64_t)gettid() << 32 | getpid();
	const uint64_t load[] = {
		size << 32, timestamp(), pid_and_tid, CODE_ADDRESS, CODE_ADDRESS, sizeof countdown, loads++,
	};
	MUST(write(dump, load, sizeof load) > 0 && dprintf(dump, "jit_%s%c", tag, 0) > 0);
	MUST(write(dump, countdown, sizeof countdown) > 0);
	close(dump);
}

/* Under the thread's name, a sample is in this function or in the generated code. */
FRAME void run_code(const char *tag, long milliseconds)
{
	char name[16];
	const long end = cpu_microseconds() + milliseconds * 1000;
	snprintf(name, sizeof name, "t:%s", tag);
	bare_syscall(SYS_prctl, PR_SET_NAME, name);
	while (cpu_microseconds() < end)
		((void (*)(long))CODE_ADDRESS)(2000000);
	bare_syscall(SYS_prctl, PR_SET_NAME, "resting");
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "anonymous") == 0) {
			make_code(MAP_PRIVATE | MAP_ANONYMOUS, -1);
		} else if (strcmp(argv[i], "memfd") == 0) {
			const int memory = memfd_create("code", 0);
			MUST(ftruncate(memory, CODE_SPACE) == 0);
			make_code(MAP_SHARED, memory);
		} else if (strcmp(argv[i], "map") == 0) {
			add_to_map(argv[++i]);
		} else if (strcmp(argv[i], "dump") == 0) {
			add_to_dump(argv[++i]);
		} else if (strcmp(argv[i], "pause") == 0) {
			pause_for_test();
		} else {
			MUST(strcmp(argv[i], "run") == 0);
			run_code(argv[i + 1], atol(argv[i + 2]));
			i += 2;
		}
	}
	return 0;
}
