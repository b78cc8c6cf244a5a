/* contain [-b HOST_FOLDER]... LAYERS PROGRAM [ARGUMENT]...
 *
 * A container runtime that takes about a millisecond: new mount, pid, UTS and IPC namespaces, and
 * an overlay of LAYERS (separated by colons) as the root. All its mounts end with it. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "control.h"

#define STAGE ".contain"
#define ROOT STAGE "/root"

static void mount_root(const char *layers)
{
	char options[4096];
	MUST(unshare(CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC) == 0);
	MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	mkdir(STAGE, 0755);
	MUST(mount("stage", STAGE, "tmpfs", 0, NULL) == 0);
	MUST(mkdir(STAGE "/upper", 0755) == 0 && mkdir(STAGE "/work", 0755) == 0);
	MUST(mkdir(ROOT, 0755) == 0);
	snprintf(options, sizeof options, "lowerdir=%s,upperdir=" STAGE "/upper,workdir=" STAGE "/work",
		 layers);
	MUST(mount("overlay", ROOT, "overlay", 0, options) == 0);
}

static void share(const char *folder)
{
	char inside[4096];
	snprintf(inside, sizeof inside, ROOT "%s", folder);
	mkdir(inside, 0755);
	MUST(mount(folder, inside, NULL, MS_BIND | MS_REC, NULL) == 0);
}

static void enter_root(void)
{
	MUST(chdir(ROOT) == 0);
	mkdir("tmp", 01777);
	mkdir("proc", 0555);
	MUST(mount("proc", "proc", "proc", 0, NULL) == 0);
	MUST(syscall(SYS_pivot_root, ".", ".") == 0);
	MUST(umount2(".", MNT_DETACH) == 0);
	MUST(chdir("/") == 0);
}

int main(int argc, char **argv)
{
	int layers = 1, status = 0;
	while (layers < argc && argv[layers][0] == '-')
		layers += 2;
	MUST(layers + 1 < argc);
	MUST(unshare(CLONE_NEWPID) == 0);
	const pid_t init = fork();
	if (init == 0) {
		MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
		mount_root(argv[layers]);
		for (int i = 2; i < layers; i += 2)
			share(argv[i]);
		enter_root();
		MUST(execv(argv[layers + 1], argv + layers + 1) == 0);
	}
	MUST(init > 0 && waitpid(init, &status, 0) == init);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
