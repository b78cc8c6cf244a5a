// Holds 16 MiB from each of an allocator's functions, and gives much more back. With an argument, it does
// what a return probe could break, until its input ends.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csetjmp>
#include <new>
#include <thread>
#include <vector>

#include "control.h"

#define OWN_FRAME extern "C" __attribute__((noipa))

constexpr size_t BLOCK = 8 << 10;
constexpr int BLOCKS = 2048;

static void *volatile last;
static std::jmp_buf landing;

OWN_FRAME void by_malloc() { last = malloc(BLOCK); }
OWN_FRAME void by_calloc() { last = calloc(BLOCK / 16, 16); }
OWN_FRAME void by_new() { last = new char[BLOCK]; }
OWN_FRAME void by_aligned_alloc() { last = aligned_alloc(16, BLOCK); }

OWN_FRAME void by_realloc()
{
	void *volatile nothing = nullptr;
	last = realloc(nothing, BLOCK);
}

OWN_FRAME void by_posix_memalign()
{
	void *block = nullptr;
	MUST(posix_memalign(&block, 64, BLOCK) == 0);
	last = block;
}

OWN_FRAME void churn()
{
	last = malloc(BLOCK / 2);
	void *volatile larger = realloc(last, 3 * BLOCK / 2);
	free(larger);
}

// Another thread frees these.
OWN_FRAME void handed_over(std::vector<void *> &blocks) { blocks.push_back(malloc(BLOCK)); }

OWN_FRAME void jump_out()
{
	last = malloc(1 << 20);
	std::longjmp(landing, 1);
}

// Like an allow-list that was written before x86 had the calls uretprobe and uprobe.
static void forbid_probes_calls()
{
	sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 335, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 336, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
	MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void take_risks()
{
	volatile size_t too_much = size_t{1} << 62;
	try {
		last = new char[too_much];
		MUST(!"it throws");
	} catch (const std::bad_alloc &) {
		last = nullptr;
	}
	if (setjmp(landing) == 0)
		jump_out();
	free(last);
	const pid_t child = fork();
	churn();
	if (child == 0)
		_exit(7);
	int status = 0;
	MUST(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

int main(int argc, char **)
{
	warm_up_for_test();
	if (argc > 1) {
		forbid_probes_calls();
		for (pollfd input = {STDIN_FILENO, POLLIN, 0}; poll(&input, 1, 0) == 0;)
			take_risks();
		return 0;
	}
	std::vector<void *> blocks;
	for (int round = 0; round < BLOCKS; round++) {
		by_malloc(), by_calloc(), by_new(), by_aligned_alloc(), by_realloc(), by_posix_memalign();
		churn();
		handed_over(blocks);
	}
	std::thread([&] {
		for (void *block : blocks)
			free(block);
	}).join();
}
