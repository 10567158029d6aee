/* The process ends, or fails to `exec`, while its threads run, wait and spawn. The input's first byte says how. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program, too_long[1 << 18];
static volatile long spins, spawns;
static int ends[2];

static void *spin(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (;;)
        spins++;
}

static void *spawn(void *unused) {
    for (pid_t child;; spawns++)
        if (!posix_spawn(&child, program, 0, 0, (char *[]){program, "again", 0}, 0))
            waitpid(child, 0, 0);
}

static void *await_byte(void *unused) { return (void *)(long)poll(&(struct pollfd){ends[0], POLLIN}, 1, -1); }

/* The child goes on only once the process is gone, or is another program. */
static void *lend(void *unused) {
    if (!vfork()) {
        char byte;
        close(ends[1]);
        spawns++;
        alarm(20);
        dprintf(1, "the child read %zd\n", read(ends[0], &byte, 1));
        _exit(0);
    }
    return 0;
}

static void await_change(volatile long *count) {
    for (long before = *count; *count == before;)
        usleep(100);
}

int main(int argc, char **argv) {
    if (argc > 1)
        return 7;
    pthread_t other, waiter;
    void *polled;
    int kind = getchar();
    program = argv[0];
    pipe2(ends, O_CLOEXEC);
    if (strchr("vxk", kind)) {
        pthread_create(&other, 0, lend, 0);
        while (!spawns)
            usleep(100);
        if (kind == 'x')
            execl(program, program, "again", NULL);
        return kind == 'k' && raise(SIGTERM);
    }
    pthread_create(&waiter, 0, await_byte, 0);
    pthread_create(&other, 0, kind == 's' ? spawn : spin, 0);
    await_change(kind == 's' ? &spawns : &spins);
    if (kind == 'f') {
        memset(too_long, 'x', sizeof too_long - 1);
        for (int round = 0; round < 5; round++) {
            execl(program, program, too_long, NULL);
            printf("%d\n", errno);
            await_change(&spins);
        }
        write(ends[1], "x", 1);
        pthread_join(waiter, &polled);
        printf("%ld\n", (long)polled);
    }
}
