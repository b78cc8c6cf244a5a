/* Runs the chain from each of 600 functions in turn, three times. Their unwind rules do not all fit
 * in the kernel, and each has a frame of another size, so that another's rule would lose main. */
#include "chain.h"

__attribute__((used)) static void visit(void)
{
	TAGGED(outer_)(1);
	NO_TAIL_CALL();
}

__asm__(".text\n"
	".balign 16384\n"
	".type stations, @function\n"
	"stations:\n"
	".set frame, 8\n"
	".rept 600\n"
	".cfi_startproc\n"
	".rept 1000\n"
	"push %rax; .cfi_def_cfa_offset 16\n"
	"pop %rax; .cfi_def_cfa_offset 8\n"
	".endr\n"
	"sub $frame, %rsp; .cfi_def_cfa_offset frame + 8\n"
	"call visit\n"
	"add $frame, %rsp; .cfi_def_cfa_offset 8\n"
	"ret\n"
	".cfi_endproc\n"
	".set frame, frame + 16\n"
	".balign 16384\n"
	".endr\n"
	".size stations, . - stations\n");

extern const char stations[];

int main(void)
{
	for (long call = 0; call < 3 * 600; call++)
		((void (*)(void))(stations + call % 600 * 16384))();
	return 0;
}
