/* Does to its code what its arguments say, in order. A SLOT is a number that stands for an address.
 *
 *   load SLOT FILE   map a plugin whose entry point is run_plugin    call SLOT MS      run it
 *   generate SLOT    make code in new memory                         run SLOT TAG MS   run it as t:TAG
 *   list SLOT TAG    call all of the slot jit_TAG in the perf map    empty             empty the map
 *   flood COUNT      list this many long names at other addresses    pause, warm       wait for the test
 *   unmap SLOT       move SLOT TO     copy SLOT   put an anonymous copy in its place
 *   exec             go on in a new program
 *   fork STEP... end    share STEP... end    wait for a child with a copy of the memory, or with it
 */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "countdown.h"

/* Above anywhere that the heap can be. */
#define FIRST_SLOT 0x1000000000UL
#define SLOT_SIZE 0x10000UL
#define STACK_SIZE 0x40000
#define ANY_ACCESS (PROT_READ | PROT_WRITE | PROT_EXEC)

static int run_steps(void *arguments);

static char *slot(const char *number)
{
	return (char *)(FIRST_SLOT + atol(number) * SLOT_SIZE);
}

static char *new_memory(char *place, size_t size, int access)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
	/* cppcheck-suppress invalidFunctionArg ; anonymous memory has the descriptor -1 */
	char *memory = mmap(place, size, access, flags, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static void load(char *place, const char *path)
{
	const int file = open(path, O_RDONLY);
	const char *code = mmap(place, SLOT_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0);

	MUST(code == place);
	close(file);
	/* cppcheck-suppress memleak ; the slot keeps it */
}

static void move(char *from, char *to)
{
	MUST(mremap(from, SLOT_SIZE, SLOT_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void copy_in_place(char *place)
{
	const Elf64_Ehdr *header = (const void *)place;
	char *copy = new_memory(NULL, SLOT_SIZE, PROT_READ | PROT_WRITE);

	memcpy(copy, place, header->e_shoff);
	MUST(mprotect(copy, SLOT_SIZE, PROT_READ | PROT_EXEC) == 0);
	move(copy, place);
}

static FILE *open_map(const char *mode)
{
	char path[64];

	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, mode);
	MUST(map != NULL);
	return map;
}

static void list(const char *place, const char *tag)
{
	FILE *map = open_map("a");

	fprintf(map, "%p %lx jit_%s\n", (const void *)place, SLOT_SIZE, tag);
	fclose(map);
}

static void flood(long count)
{
	FILE *map = open_map("a");

	for (long i = 0; i < count; i++)
		fprintf(map, "%lx 10 %01000ld\n", 0x40000000UL + 16 * i, i);
	fclose(map);
}

static int opens_block(const char *word)
{
	return strcmp(word, "fork") == 0 || strcmp(word, "share") == 0;
}

/* Returns the words after the child's. */
static char **wait_for_child(char **words, int flags)
{
	char *stack = new_memory(NULL, STACK_SIZE, PROT_READ | PROT_WRITE);
	const pid_t child = clone(run_steps, stack + STACK_SIZE, flags | SIGCHLD, words);
	int status = 0;

	MUST(waitpid(child, &status, 0) == child && status == 0);
	MUST(munmap(stack, STACK_SIZE) == 0);
	for (int depth = 1; depth > 0; words++)
		depth += opens_block(*words) - (strcmp(*words, "end") == 0);
	return words;
}

static int run_steps(void *arguments)
{
	for (char **words = arguments; *words && strcmp(*words, "end") != 0;) {
		const char *step = *words++;

		if (strcmp(step, "load") == 0) {
			load(slot(words[0]), words[1]);
			words += 2;
		} else if (strcmp(step, "call") == 0) {
			const Elf64_Ehdr *header = (const void *)slot(words[0]);

			((void (*)(long))((uintptr_t)header + header->e_entry))(atol(words[1]));
			words += 2;
		} else if (strcmp(step, "generate") == 0) {
			write_countdown(new_memory(slot(*words++), SLOT_SIZE, ANY_ACCESS));
		} else if (strcmp(step, "run") == 0) {
			run_code((uintptr_t)slot(words[0]), words[1], atol(words[2]));
			words += 3;
		} else if (strcmp(step, "list") == 0) {
			list(slot(words[0]), words[1]);
			words += 2;
		} else if (strcmp(step, "empty") == 0) {
			fclose(open_map("w"));
		} else if (strcmp(step, "flood") == 0) {
			flood(atol(*words++));
		} else if (strcmp(step, "unmap") == 0) {
			MUST(munmap(slot(*words++), SLOT_SIZE) == 0);
		} else if (strcmp(step, "move") == 0) {
			move(slot(words[0]), slot(words[1]));
			words += 2;
		} else if (strcmp(step, "copy") == 0) {
			copy_in_place(slot(*words++));
		} else if (strcmp(step, "pause") == 0) {
			pause_for_test();
		} else if (strcmp(step, "warm") == 0) {
			warm_up_for_test();
		} else if (opens_block(step)) {
			words = wait_for_child(words, strcmp(step, "share") == 0 ? CLONE_VM : 0);
		} else {
			MUST(strcmp(step, "exec") == 0 && execv("/proc/self/exe", words - 1) == 0);
		}
	}
	return 0;
}

int main(int argc, char **argv)
{
	MUST(argc > 0);
	return run_steps(argv + 1);
}
