/* Changes its threads as its arguments say, and prints each one's true state as a line of JSON.
 * KINDS is a list such as mnt,uts. A step that has a block waits for it to end.
 *
 *   fork { }, thread { }         clone KINDS { }, clone3 KINDS { }    lines FILE  fork for each line
 *   orphan { }  outlive the leader   exec     go on in a new program  pause       wait for the test
 *   unshare KINDS                target PID   whom to join            setns KIND, pidfd KINDS
 *   chroot DIR, pivot DIR        rename NAME  cgroup PROCS_FILE       refused     make calls that fail
 *   note EVENT  print the state, after a change that another thread made
 *
 * In a chroot, the symlink /.root must give the root's true path. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "control.h"

/* These descriptors outlast an exec, a chroot and a new pid namespace. */
enum { PROC = 100, HOME, TARGET_FOLDER, TARGET_PIDFD };
enum { MAX_STATE = 1024, MAX_WORDS = 4096, LOGGED_KINDS = 10 };

static const struct {
	const char *name;
	int flag;
} kinds[] = {
	{ "mnt", CLONE_NEWNS },	       { "pid", CLONE_NEWPID },	  { "net", CLONE_NEWNET },
	{ "user", CLONE_NEWUSER },     { "uts", CLONE_NEWUTS },	  { "ipc", CLONE_NEWIPC },
	{ "cgroup", CLONE_NEWCGROUP }, { "time", CLONE_NEWTIME }, { "pid_for_children", 0 },
	{ "time_for_children", 0 },    { "fs", CLONE_FS },
};

static __thread char last_state[MAX_STATE];
static pthread_t first_thread;

static void run(char **words);

static int flags_of(const char *list)
{
	int flags = 0;
	for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
		flags |= strstr(list, kinds[i].name) ? kinds[i].flag : 0;
	return flags;
}

static void describe(char *out)
{
	char self[64] = "", root[256] = "/", name[16] = "";
	MUST(readlinkat(PROC, "thread-self", self, sizeof self - 1) > 0);
	MUST(prctl(PR_GET_NAME, name) == 0);
	const int is_chrooted = readlink("/.root", root, sizeof root - 1) > 0;
	out += sprintf(out, "\"pid\":%d,\"tid\":%s,\"ns_pid\":%d,\"ns_tid\":%d,", atoi(self),
		       strrchr(self, '/') + 1, getpid(), gettid());
	out += sprintf(out, "\"comm\":\"%s\",\"root\":\"%s\",\"chrooted\":%s,\"ns\":{", name, root,
		       is_chrooted ? "true" : "false");
	for (int i = 0; i < LOGGED_KINDS; i++) {
		char path[64], link[64] = "";
		sprintf(path, "thread-self/ns/%s", kinds[i].name);
		/* /proc hides a pid namespace until it has its first process. */
		if (readlinkat(PROC, path, link, sizeof link - 1) > 0)
			out += sprintf(out, "\"%s\":%ld,", kinds[i].name, atol(strchr(link, '[') + 1));
	}
	out[-1] = '}';
}

static void print_state(const char *event)
{
	char line[MAX_STATE + 64];
	const int length = snprintf(line, sizeof line, "{\"event\":\"%s\",%s}\n", event, last_state);
	MUST(write(STDOUT_FILENO, line, length) == length);
}

static void note(const char *event)
{
	describe(last_state);
	print_state(event);
}

/* A call that succeeds may still change nothing, such as joining the namespace that one is in. */
static void note_if_changed(const char *event, long result)
{
	char before[MAX_STATE];
	must(result == 0, event);
	strcpy(before, last_state);
	describe(last_state);
	if (strcmp(before, last_state) != 0)
		print_state(event);
}

static char **end_of_block(char **words)
{
	for (int depth = 0; *words; words++) {
		depth += (**words == '{') - (**words == '}');
		if (depth < 0)
			break;
	}
	return words;
}

static void *live(void *words)
{
	note("fork");
	run(words);
	note("exit");
	return NULL;
}

static void *live_as_orphan(void *words)
{
	MUST(pthread_join(first_thread, NULL) == 0);
	return live(words);
}

static void run_in_child(pid_t child, char **words)
{
	int status = 0;
	if (child == 0) {
		live(words);
		_exit(0);
	}
	MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/* Returns the words after the block. */
static char **spawn(const char *how, int flags, char **words)
{
	struct clone_args arguments = { .flags = flags, .exit_signal = SIGCHLD };
	pthread_t thread;
	if (strcmp(how, "fork") == 0) {
		run_in_child(fork(), words);
	} else if (strcmp(how, "clone") == 0) {
		run_in_child(syscall(SYS_clone, flags | SIGCHLD, 0L, 0L, 0L, 0L), words);
	} else if (strcmp(how, "clone3") == 0) {
		run_in_child(syscall(SYS_clone3, &arguments, sizeof arguments), words);
	} else if (strcmp(how, "thread") == 0) {
		MUST(pthread_create(&thread, NULL, live, words) == 0 && pthread_join(thread, NULL) == 0);
	} else {
		note("exit");
		MUST(pthread_create(&thread, NULL, live_as_orphan, words) == 0);
		pthread_exit(NULL);
	}
	return end_of_block(words) + 1;
}

static void fork_for_each_line(const char *path)
{
	static char line[MAX_WORDS * 8], *words[MAX_WORDS];
	FILE *file = fopen(path, "re");
	MUST(file != NULL);
	while (fgets(line, sizeof line, file)) {
		char *rest = NULL;
		for (int i = 0; (words[i] = strtok_r(i ? NULL : line, " \n", &rest)); i++)
			MUST(i + 1 < MAX_WORDS);
		run_in_child(fork(), words);
	}
	fclose(file);
}

static void execute(char **words)
{
	char *arguments[MAX_WORDS + 4] = { "changes", "note", "exec" };
	memcpy(arguments + 3, words, (end_of_block(words) - words) * sizeof *words);
	MUST(execveat(HOME, "changes", arguments, environ, 0) == 0);
}

static int join(const char *kind)
{
	char path[64];
	snprintf(path, sizeof path, "ns/%s", kind);
	const int file = openat(TARGET_FOLDER, path, O_RDONLY);
	return setns(file, 0) || close(file);
}

static void pivot(const char *folder)
{
	MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	MUST(mount(folder, folder, NULL, MS_BIND, NULL) == 0);
	MUST(syscall(SYS_pivot_root, folder, folder) == 0);
	note("pivot_root");
}

static void make_calls_that_fail(void)
{
	char *const arguments[] = { "missing", NULL };
	MUST(unshare(CLONE_NEWUTS | CLONE_PARENT) < 0 && setns(HOME, 0) < 0);
	MUST(chroot("missing") < 0 && syscall(SYS_pivot_root, "missing", "missing") < 0);
	MUST(syscall(SYS_clone, CLONE_NEWNS | CLONE_FS, 0L, 0L, 0L, 0L) < 0);
	MUST(execv("missing", arguments) < 0 && prctl(PR_SET_NAME, NULL) < 0);
}

static void change(const char *step, const char *argument)
{
	if (strcmp(step, "unshare") == 0) {
		note_if_changed(step, unshare(flags_of(argument)));
	} else if (strcmp(step, "setns") == 0) {
		note_if_changed(step, join(argument));
	} else if (strcmp(step, "pidfd") == 0) {
		note_if_changed("setns", setns(TARGET_PIDFD, flags_of(argument)));
	} else if (strcmp(step, "chroot") == 0) {
		note_if_changed(step, chroot(argument));
	} else if (strcmp(step, "rename") == 0) {
		note_if_changed(step, prctl(PR_SET_NAME, argument));
	} else if (strcmp(step, "pivot") == 0) {
		pivot(argument);
	} else if (strcmp(step, "cgroup") == 0) {
		const int file = open(argument, O_WRONLY);
		MUST(write(file, "0", 1) == 1 && close(file) == 0);
		note(step);
	} else if (strcmp(step, "target") == 0) {
		MUST(dup2(openat(PROC, argument, O_PATH | O_CLOEXEC), TARGET_FOLDER) > 0);
		MUST(dup2(syscall(SYS_pidfd_open, atoi(argument), 0), TARGET_PIDFD) > 0);
	} else if (strcmp(step, "lines") == 0) {
		fork_for_each_line(argument);
	} else {
		MUST(strcmp(step, "note") == 0);
		note(argument);
	}
}

static void run(char **words)
{
	while (*words && **words != '}') {
		const char *step = *words++;
		if (strcmp(step, "pause") == 0)
			pause_for_test();
		else if (strcmp(step, "refused") == 0)
			make_calls_that_fail();
		else if (strcmp(step, "exec") == 0)
			execute(words);
		else if (strncmp(step, "clone", 5) == 0)
			words = spawn(step, flags_of(words[0]), words + 2);
		else if (**words == '{')
			words = spawn(step, 0, words + 1);
		else
			change(step, *words++);
	}
}

int main(int argc, char **argv)
{
	MUST(argc > 1);
	first_thread = pthread_self();
	if (fcntl(PROC, F_GETFD) < 0) {
		MUST(dup2(open("/proc", O_PATH | O_CLOEXEC), PROC) > 0);
		MUST(dup2(open(".", O_PATH | O_CLOEXEC), HOME) > 0);
	}
	describe(last_state);
	run(argv + 1);
	note("exit");
	return 0;
}
