// Burns in a function whose name is mangled.
#include "spin.h"

namespace shapes {
template <typename Size> struct Wheel {
	FRAME void turn(Size milliseconds)
	{
		spin("t:mangled", milliseconds);
	}
};
}

int main()
{
	shapes::Wheel<long>::turn(200);
}
