/* The ground truth. A thread is named "t:TAG" only while it is inside
 * outer_TAG -> middle_TAG -> hot_TAG, so each sample under that name has one right answer. */
#ifndef CHAIN_H
#define CHAIN_H

#include "spin.h"

#ifndef TAG
#define TAG untagged
#endif

#define PASTE(a, b) a##b
#define TAGGED_WITH(name, tag) PASTE(name, tag)
#define TAGGED(name) TAGGED_WITH(name, TAG)
#define QUOTE(word) #word
#define QUOTED(word) QUOTE(word)

FRAME void TAGGED(hot_)(long milliseconds)
{
	spin("t:" QUOTED(TAG), milliseconds);
}

FRAME void TAGGED(middle_)(long milliseconds)
{
	TAGGED(hot_)(milliseconds);
	NO_TAIL_CALL();
}

FRAME void TAGGED(outer_)(long milliseconds)
{
	TAGGED(middle_)(milliseconds);
	NO_TAIL_CALL();
}

#endif
