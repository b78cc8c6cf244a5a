/* filters NAME...: loads an eBPF program of each name in turn, and runs it in a thread named t:NAME
 * until the test sends a byte. Each is likely to take the place of the one before. */
#include <linux/bpf.h>
#include <stdint.h>
#include <string.h>

#include "control.h"

#define INSTRUCTIONS 2000

static int load(const char *name)
{
	static struct bpf_insn code[INSTRUCTIONS];
	for (int i = 0; i < INSTRUCTIONS; i++)
		code[i] = (struct bpf_insn){ .code = BPF_ALU64 | (i ? BPF_MUL : BPF_MOV), .imm = 3 };
	code[INSTRUCTIONS - 1] = (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT };
	union bpf_attr attr;
	memset(&attr, 0, sizeof attr);
	attr.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	attr.insn_cnt = INSTRUCTIONS;
	attr.insns = (uintptr_t)code;
	attr.license = (uintptr_t)"MIT";
	snprintf(attr.prog_name, sizeof attr.prog_name, "%s", name);
	return syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr);
}

static void run(int program)
{
	static char packet[64];
	union bpf_attr attr;
	memset(&attr, 0, sizeof attr);
	attr.test.prog_fd = program;
	attr.test.data_in = (uintptr_t)packet;
	attr.test.data_size_in = sizeof packet;
	attr.test.repeat = 5000;
	MUST(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &attr, sizeof attr) == 0);
}

int main(int argc, char **argv)
{
	struct pollfd input = { STDIN_FILENO, POLLIN, 0 };
	for (int i = 1; i < argc; i++) {
		char text[16];
		const int program = load(argv[i]);
		MUST(program >= 0);
		snprintf(text, sizeof text, "t:%s", argv[i]);
		prctl(PR_SET_NAME, text);
		while (poll(&input, 1, 5) == 0)
			run(program);
		MUST(read(STDIN_FILENO, text, 1) == 1 && close(program) == 0);
	}
	return 0;
}
