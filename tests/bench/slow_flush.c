/* Preloaded into a process, makes each of its flushes take DELAY_NS longer.
   With NOTICE, each flush on the main thread also writes that line to stderr. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    struct timespec left = {DELAY_NS / 1000000000, DELAY_NS % 1000000000};
#ifdef NOTICE
    if (syscall(SYS_gettid) == getpid()) {
        fputs(NOTICE "\n", stderr);
    }
#endif
    while (nanosleep(&left, &left) == -1 && errno == EINTR) {
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
