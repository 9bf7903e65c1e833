/* For LD_PRELOAD: fdatasync fails while the working directory has a file named `failing`. */

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int descriptor) {
    if (access("failing", F_OK) != 0) return syscall(SYS_fdatasync, descriptor);
    errno = EIO;
    return -1;
}
