/* Calls that block, and what ends them. The input's first byte chooses the case. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

static int ends[2], kind;
static char byte;

static void nothing(int signal) {}
static void feed(int signal) { write(ends[1], "x", 1); }

static void *feed_later(void *unused) {
    usleep(5000);
    feed(0);
    return 0;
}

static void on_alarm(void (*handler)(int), int flags) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0);
}

static int ready(int milliseconds) {
    if (kind == 'p')
        return poll(&(struct pollfd){ends[0], POLLIN}, 1, milliseconds);
    if (kind == 's') {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(ends[0], &set);
        int count = select(ends[0] + 1, &set, 0, 0, &(struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000});
        return count + 10 * FD_ISSET(ends[0], &set);
    }
    struct epoll_event event = {EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event);
    return epoll_wait(poller, &event, 1, milliseconds);
}

static void *read_for_ever(void *unused) {
    int idle[2];
    pipe(idle);
    read(idle[0], &byte, 1);
    return 0;
}

static void descriptors(void) {
    pthread_t thread;
    time_t start = time(0);
    printf("%d\n", ready(2));
    pthread_create(&thread, 0, read_for_ever, 0);
    printf("%d %d\n", ready(0), ready(2));
    pthread_create(&thread, 0, feed_later, 0);
    printf("%d\n", ready(60000));
    printf("%d\n", time(0) - start < 30);
    read(ends[0], &byte, 1);
    on_alarm(nothing, SA_RESTART);
    ualarm(5000, 5000);
    printf("%d\n", ready(60000));
    ualarm(0, 0);
}

static void reads(void) {
    on_alarm(nothing, 0);
    ualarm(5000, 5000);
    long count = read(ends[0], &byte, 1);
    int error = errno;
    ualarm(0, 0);
    printf("%ld %d\n", count, error);
    on_alarm(feed, SA_RESTART);
    ualarm(5000, 0);
    printf("%ld\n", read(ends[0], &byte, 1));
}

static void signals(void) {
    sigset_t set;
    siginfo_t info = {0};
    int signal = 0;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGALRM);
    sigprocmask(SIG_BLOCK, &set, 0);
    raise(SIGUSR1);
    sigwaitinfo(&set, &info);
    printf("%d %d %d\n", info.si_signo, info.si_code, info.si_pid == getpid());
    ualarm(2000, 0);
    sigwait(&set, &signal);
    printf("%d %d\n", signal, sigtimedwait(&set, 0, &(struct timespec){0, 1000000}));
    ualarm(2000, 0);
    printf("%d\n", sigtimedwait(&set, 0, &(struct timespec){60}));
}

static void sleeps(void) {
    struct timespec left = {0, 30000000};
    on_alarm(nothing, 0);
    ualarm(4000, 4000);
    while (nanosleep(&left, &left)) {}
    unsigned seconds = sleep(100);
    ualarm(0, 0);
    printf("%d\n", seconds > 90);
}

int main(void) {
    pipe(ends);
    kind = getchar();
    (kind == 'r' ? reads : kind == 'w' ? signals : kind == 'n' ? sleeps : descriptors)();
}
