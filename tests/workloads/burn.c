/* burn [MILLISECONDS | pause | warm]... */
#include <string.h>

#include "chain.h"
#include "control.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "pause") == 0)
			pause_for_test();
		else if (strcmp(argv[i], "warm") == 0)
			warm_up_for_test();
		else
			TAGGED(outer_)(atol(argv[i]));
	}
	return 0;
}
