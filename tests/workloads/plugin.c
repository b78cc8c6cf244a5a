/* A shared library around the chain. */
#include "chain.h"

void run_plugin(long milliseconds)
{
	TAGGED(outer_)(milliseconds);
	NO_TAIL_CALL();
}
