/* For LD_PRELOAD. Each fault lasts while the working directory has a file of its name:
 *
 *   failing             fdatasync gives EIO
 *   no-directory-sync   fsync of a directory gives EINVAL
 *   full                writes to ostraca's files give ENOSPC
 *   stalled             writes to ostraca's files wait
 *   read-only           every change to the folder gives EROFS
 *   mounted             renaming over dump.rdb gives EBUSY, as over a bind mount
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(const char *fault, int error) {
    if (access(fault, F_OK) != 0) return 0;
    errno = error;
    return 1;
}

static int has_type(int descriptor, mode_t type) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

int fdatasync(int descriptor) {
    return fails("failing", EIO) ? -1 : syscall(SYS_fdatasync, descriptor);
}

int fsync(int descriptor) {
    if (has_type(descriptor, S_IFDIR) && fails("no-directory-sync", EINVAL)) return -1;
    return syscall(SYS_fsync, descriptor);
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    if (descriptor > 2 && has_type(descriptor, S_IFREG) && fails("full", ENOSPC)) return -1;
    while (descriptor > 2 && has_type(descriptor, S_IFREG) && access("stalled", F_OK) == 0) usleep(1000);
    return syscall(SYS_write, descriptor, bytes, count);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if ((flags & O_ACCMODE) != O_RDONLY && fails("read-only", EROFS)) return -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int mkdir(const char *path, mode_t mode) {
    return fails("read-only", EROFS) ? -1 : mkdirat(AT_FDCWD, path, mode);
}

int unlink(const char *path) {
    return fails("read-only", EROFS) ? -1 : unlinkat(AT_FDCWD, path, 0);
}

int rename(const char *from, const char *to) {
    const char *name = strrchr(to, '/');
    if (name && strcmp(name, "/dump.rdb") == 0 && fails("mounted", EBUSY)) return -1;
    return fails("read-only", EROFS) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
