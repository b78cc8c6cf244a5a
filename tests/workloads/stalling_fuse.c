/* stalling_fuse FILE FOLDER [slow]
 *
 * Serves FILE under any name in FOLDER, in a mount namespace of its own. Other users are answered,
 * but root's requests are taken and never answered, which not even SIGKILL interrupts. With
 * `slow`, they are answered too, at 10 MB a second. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "control.h"

#define FILE_NODE 2
#define VALID_SECONDS 3600

static int device, file, is_slow;

static void reply(const struct fuse_in_header *request, int error, const void *body, size_t size)
{
	struct fuse_out_header header = { sizeof header + size, -error, request->unique };
	const struct iovec parts[] = { { &header, sizeof header }, { (void *)body, size } };
	MUST(writev(device, parts, 2) > 0 || errno == ENOENT);
}

static struct fuse_attr attributes(uint64_t node)
{
	const uint32_t mode = (node == FILE_NODE ? S_IFREG : S_IFDIR) | 0755;
	return (struct fuse_attr){ .ino = node, .size = lseek(file, 0, SEEK_END), .mode = mode, .nlink = 1 };
}

static void answer(const struct fuse_in_header *request)
{
	static char data[1 << 20];
	if (request->opcode == FUSE_INIT) {
		const struct fuse_init_out out = { .major = 7, .minor = 31, .max_readahead = 1 << 17, .max_write = 4096 };
		reply(request, 0, &out, sizeof out);
	} else if (request->opcode == FUSE_LOOKUP) {
		const struct fuse_entry_out out = {
			.nodeid = FILE_NODE, .entry_valid = VALID_SECONDS, .attr = attributes(FILE_NODE)
		};
		reply(request, 0, &out, sizeof out);
	} else if (request->opcode == FUSE_GETATTR) {
		const struct fuse_attr_out out = { .attr = attributes(request->nodeid) };
		reply(request, 0, &out, sizeof out);
	} else if (request->opcode == FUSE_STATFS) {
		const struct fuse_statfs_out out = { 0 };
		reply(request, 0, &out, sizeof out);
	} else if (request->opcode == FUSE_OPEN) {
		const struct fuse_open_out out = { 0 };
		reply(request, 0, &out, sizeof out);
	} else if (request->opcode == FUSE_READ) {
		const struct fuse_read_in *in = (const void *)(request + 1);
		const ssize_t size = pread(file, data, in->size, in->offset);
		MUST(size >= 0);
		if (is_slow && (in->offset >> 20) != ((in->offset + size) >> 20))
			nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
		reply(request, 0, data, size);
	} else {
		reply(request, ENOSYS, NULL, 0);
	}
}

int main(int argc, char **argv)
{
	static uint64_t buffer[1 << 14];
	const struct fuse_in_header *request = (const void *)buffer;
	char options[128];
	MUST(argc == 3 || argc == 4);
	is_slow = argc == 4;
	file = open(argv[1], O_RDONLY);
	device = open("/dev/fuse", O_RDWR);
	MUST(file >= 0 && device >= 0);
	MUST(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
	MUST(mount("stalling", argv[2], "fuse", 0, options) == 0);
	dprintf(STDOUT_FILENO, "paused\n");
	while (read(device, buffer, sizeof buffer) > 0) {
		const uint32_t opcode = request->opcode;
		if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET || opcode == FUSE_INTERRUPT)
			continue;
		if (is_slow || request->uid != 0 || opcode == FUSE_INIT || opcode == FUSE_RELEASE)
			answer(request);
		else
			dprintf(STDOUT_FILENO, "stalled\n");
	}
	return 0;
}
