/* For LD_PRELOAD. Each fault lasts while the working directory has a file of its name:
 *
 *   failing             fdatasync gives EIO
 *   no-directory-sync   fsync of a directory gives EINVAL
 *   full                writes to ostraca's files give ENOSPC
 *   stalled             writes to ostraca's files wait
 *   read-only           every change to the folder gives EROFS
 *   mounted             renaming over dump.rdb gives EBUSY, as over a bind mount
 *
 * While there is a file `calls`, it gets a letter for each write to a file (w), sync (s) and new
 * thread (t).
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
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

static void note(char letter) {
    int calls = syscall(SYS_openat, AT_FDCWD, "calls", O_WRONLY | O_APPEND);
    if (calls < 0) return;
    syscall(SYS_write, calls, &letter, 1);
    close(calls);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *data) {
    note('t');
    __typeof__(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");
    return next(thread, options, run, data);
}

int fdatasync(int descriptor) {
    note('s');
    return fails("failing", EIO) ? -1 : syscall(SYS_fdatasync, descriptor);
}

int fsync(int descriptor) {
    if (has_type(descriptor, S_IFDIR) && fails("no-directory-sync", EINVAL)) return -1;
    return syscall(SYS_fsync, descriptor);
}

static int may_write(int descriptor) {
    if (descriptor <= 2 || !has_type(descriptor, S_IFREG)) return 1;
    note('w');
    if (fails("full", ENOSPC)) return 0;
    while (access("stalled", F_OK) == 0) usleep(1000);
    return 1;
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    return may_write(descriptor) ? syscall(SYS_write, descriptor, bytes, count) : -1;
}

ssize_t writev(int descriptor, const struct iovec *segments, int count) {
    return may_write(descriptor) ? syscall(SYS_writev, descriptor, segments, count) : -1;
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
