/* Does what its arguments say, in order. These are the things that a shell cannot do.
 *
 *   burn MS           run the chain           plugin FILE MS   load a plugin, run it, unload it
 *   pause, warm       wait for the test       chroot DIR       change the root
 *   bind FROM TO      mount, in a mount namespace of this thread's own
 *   thread            go on in a new thread   orphan           the same, once the leader has exited
 *   sibling FILE MS   run a plugin in a thread beside this one, until the process ends
 *   as-pid PID        go on in a child that has this pid
 *   exec FILE ARG...  execute a file          memfd FILE ARG...  execute a copy in memory
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "chain.h"
#include "control.h"

static pthread_t leader;

static void *run_steps(void *arguments);

FRAME void *call_plugin(void *arguments)
{
	char **words = arguments;
	void *library = dlopen(words[0], RTLD_NOW);
	MUST(library != NULL);
	void (*run)(long) = (void (*)(long))dlsym(library, "run_plugin");
	MUST(run != NULL);
	run(atol(words[1]));
	MUST(dlclose(library) == 0);
	return NULL;
}

static void bind_privately(const char *from, const char *to)
{
	MUST(unshare(CLONE_NEWNS) == 0);
	MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	MUST(mount(from, to, NULL, MS_BIND, NULL) == 0);
}

static void execute_from_memory(char **words)
{
	const int file = open(words[0], O_RDONLY | O_CLOEXEC);
	const int copy = memfd_create("program", MFD_CLOEXEC);
	MUST(sendfile(copy, file, NULL, 1 << 30) > 0);
	MUST(unlink(words[0]) == 0);
	MUST(fexecve(copy, words, environ) == 0);
}

static void become_child(pid_t pid)
{
	struct clone_args how = { .exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1 };
	int status = 0;
	if (syscall(SYS_clone3, &how, sizeof how) == 0)
		return;
	MUST(waitpid(pid, &status, 0) == pid);
	exit(status != 0);
}

static void *outlive_leader(void *arguments)
{
	MUST(pthread_join(leader, NULL) == 0);
	return run_steps(arguments);
}

static pthread_t start_thread(void *(*body)(void *), char **words)
{
	pthread_t thread;
	MUST(pthread_create(&thread, NULL, body, words) == 0);
	return thread;
}

static void *run_steps(void *arguments)
{
	for (char **words = arguments; *words;) {
		const char *step = *words++;
		if (strcmp(step, "burn") == 0) {
			TAGGED(outer_)(atol(*words++));
		} else if (strcmp(step, "plugin") == 0) {
			call_plugin(words);
			words += 2;
		} else if (strcmp(step, "sibling") == 0) {
			start_thread(call_plugin, words);
			words += 2;
		} else if (strcmp(step, "pause") == 0) {
			pause_for_test();
		} else if (strcmp(step, "warm") == 0) {
			warm_up_for_test();
		} else if (strcmp(step, "chroot") == 0) {
			MUST(chroot(*words++) == 0);
		} else if (strcmp(step, "bind") == 0) {
			bind_privately(words[0], words[1]);
			words += 2;
		} else if (strcmp(step, "thread") == 0) {
			MUST(pthread_join(start_thread(run_steps, words), NULL) == 0);
			break;
		} else if (strcmp(step, "orphan") == 0) {
			start_thread(outlive_leader, words);
			pthread_exit(NULL);
		} else if (strcmp(step, "as-pid") == 0) {
			become_child(atoi(*words++));
		} else if (strcmp(step, "memfd") == 0) {
			execute_from_memory(words);
		} else {
			MUST(strcmp(step, "exec") == 0 && execv(words[0], words) == 0);
		}
	}
	return NULL;
}

int main(int argc, char **argv)
{
	MUST(argc > 1);
	leader = pthread_self();
	run_steps(argv + 1);
	return 0;
}
