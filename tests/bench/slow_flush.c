/* Preloaded into a process, makes each of its flushes take DELAY_NS longer. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    struct timespec left = {0, DELAY_NS};
    while (nanosleep(&left, &left) == -1 && errno == EINTR) {
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
