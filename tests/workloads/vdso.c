/* Spends its time in a function of the vDSO. */
#include "spin.h"

int main(void)
{
	struct timespec resolution;
	prctl(PR_SET_NAME, "t:vdso");
	while (cpu_microseconds() < 300000)
		for (int call = 0; call < 100000; call++)
			clock_getres(CLOCK_MONOTONIC, &resolution);
	return 0;
}
