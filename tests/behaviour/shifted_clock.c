/* Puts the wall clock an hour ahead while the working directory has a file named "ahead". */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t id, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, id, time);
    if (id == CLOCK_REALTIME && access("ahead", F_OK) == 0) time->tv_sec += 3600;
    return result;
}
