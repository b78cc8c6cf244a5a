/* embed SCRIPT [ARGUMENT]...
 *
 * A program with Python in it. It takes pthread keys first, as a large one would. */
#include <Python.h>
#include <pthread.h>

int main(int count, char **arguments)
{
	static pthread_key_t keys[40];
	for (size_t index = 0; index < sizeof keys / sizeof *keys; index++) {
		pthread_key_create(&keys[index], NULL);
		pthread_setspecific(keys[index], keys);
	}
	PyConfig config;
	PyConfig_InitPythonConfig(&config);
	PyConfig_SetBytesArgv(&config, count, arguments);
	Py_InitializeFromConfig(&config);
	FILE *script = fopen(arguments[1], "r");
	return script == NULL || PyRun_SimpleFileEx(script, arguments[1], 1) != 0;
}
