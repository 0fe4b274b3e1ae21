#include "daemon/control_file.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static enum reason failed(const char *what, const char *path, struct fault *fault)
{
	return fault_set(fault, REASON_USAGE, "cannot %s %s: %s; see --control", what, path,
			 strerror(errno));
}

static enum reason remove_if_stale(const struct sockaddr_un *address, struct fault *fault)
{
	const char *path = address->sun_path;
	struct stat status;
	int fd, error;

	if (lstat(path, &status))
		return REASON_OK;
	if (!S_ISSOCK(status.st_mode))
		return fault_set(fault, REASON_USAGE,
				 "%s is in the way of the control socket, and is not a socket",
				 path);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return failed("check", path, fault);
	error = connect(fd, (const struct sockaddr *)address, sizeof(*address)) ? errno : 0;
	close(fd);
	if (!error || error == EAGAIN)
		return fault_set(
			fault, REASON_USAGE,
			"another daemon is already running on %s; stop it, or give this one its own --control",
			path);
	errno = error;
	return error != ECONNREFUSED || unlink(path) ? failed("replace", path, fault) : REASON_OK;
}

static enum reason give_to_group(const struct config *config, struct fault *fault)
{
	const struct group *group;

	if (!config->control_group[0])
		return REASON_OK;
	group = getgrnam(config->control_group);
	if (!group)
		return fault_set(fault, REASON_USAGE, "control.group: there is no group '%s'",
				 config->control_group);
	if (lchown(config->control_path, (uid_t)-1, group->gr_gid))
		return fault_set(
			fault, REASON_USAGE,
			"cannot give %s to the group '%s': %s; the daemon must be a member (SupplementaryGroups=)",
			config->control_path, config->control_group, strerror(errno));
	return REASON_OK;
}

static enum reason bind_path(int fd, const struct config *config, struct fault *fault)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	mode_t before;
	int error;

	memcpy(address.sun_path, config->control_path, sizeof(address.sun_path));
	if (remove_if_stale(&address, fault))
		return fault->reason;
	before = umask(0117);
	error = bind(fd, (const struct sockaddr *)&address, sizeof(address));
	umask(before);
	if (error || listen(fd, SOMAXCONN))
		return failed("create the control socket", address.sun_path, fault);
	if (!give_to_group(config, fault))
		return REASON_OK;
	unlink(address.sun_path);
	return fault->reason;
}

int control_file_claim(const struct config *config, struct fault *fault)
{
	char copy[CONFIG_PATH_MAX];
	const char *parent = dirname(text_format(copy, sizeof(copy), "%s", config->control_path));
	int directory, fd;

	if (mkdir(parent, 0755) && errno != EEXIST) {
		failed("create the directory", parent, fault);
		return -1;
	}
	/*
	 * Two daemons starting at once must not both find the file stale. Anyone can hold this
	 * lock, though, so it is not waited for without end.
	 */
	directory = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	for (int tries = 0; directory >= 0 && tries < 100 && flock(directory, LOCK_EX | LOCK_NB);
	     tries++)
		usleep(10000);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0) {
		failed("create the control socket", config->control_path, fault);
	} else if (bind_path(fd, config, fault)) {
		close(fd);
		fd = -1;
	}
	if (directory >= 0)
		close(directory);
	return fd;
}
