/* Calls that block, and what ends them. The input's first byte chooses the case. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/syscall.h>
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

/* The C library hides the time left of two of these calls. */
static void time_left(void) {
    on_alarm(nothing, 0);
    for (int call = 0; call < 3; call++)
        for (int end = 0; end < 3; end++) {
            pthread_t thread;
            fd_set set = {0};
            FD_SET(ends[0], &set);
            long time[2] = {end ? 60 : 0, 2000};
            if (end == 1)
                pthread_create(&thread, 0, feed_later, 0);
            if (end == 2)
                ualarm(5000, 5000);
            long count = call ? syscall(call == 1 ? SYS_select : SYS_pselect6, ends[0] + 1, &set, 0, 0, time, 0)
                              : syscall(SYS_ppoll, &(struct pollfd){ends[0], POLLIN}, 1, time, 0, 8);
            ualarm(0, 0);
            printf("%ld %d %d\n", count, time[0] > 30 && time[0] < 61, time[0] + time[1] == 0);
            printf("%d\n", time[1] < (call == 1 ? 1000000 : 1000000000) && time[1] != 2000);
            if (end == 1)
                pthread_join(thread, 0), read(ends[0], &byte, 1);
        }
}

static void show_events(int descriptor) {
    struct pollfd all[] = {{descriptor, POLLIN | POLLOUT | POLLRDNORM}, {descriptor, 0}};
    struct epoll_event event = {EPOLLIN};
    fd_set sets[3] = {0};
    for (int set = 0; set < 3; set++)
        FD_SET(descriptor, &sets[set]);
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event);
    printf("%d ", poll(all, 2, 0));
    printf("%d ", epoll_wait(poller, &event, 1, 0));
    printf("%d ", select(descriptor + 1, sets, sets + 1, sets + 2, &(struct timeval){0}));
    printf("%x %x %x %d\n", all[0].revents, all[1].revents, event.events, FD_ISSET(descriptor, sets));
}

static void hang_ups(void) {
    show_events(0), show_events(ends[0]), show_events(ends[1]);
    feed(0), show_events(ends[0]), show_events(ends[1]);
    close(ends[1]), show_events(ends[0]);
    read(ends[0], &byte, 1), show_events(ends[0]);
    pipe(ends), close(ends[0]), show_events(ends[1]);
}

static __thread int handled;
static sigset_t user_signal, no_signal;

static void handle(int signal) { handled++; }

static void *take_signal(void *how) {
    int signal = 0;
    if (how)
        sigwait(&user_signal, &signal);
    else
        pthread_sigmask(SIG_UNBLOCK, &user_signal, 0);
    printf("%d %d\n", signal, handled);
    return 0;
}

static void *send_later(void *unused) {
    usleep(5000);
    kill(getpid(), SIGUSR1);
    return 0;
}

static void blocked_signals(void) {
    pthread_t thread;
    sigset_t set;
    struct epoll_event event;
    signal(SIGUSR1, handle);
    sigaddset(&user_signal, SIGUSR1);
    sigprocmask(SIG_BLOCK, &user_signal, 0);
    for (long how = 0; how < 2; how++) {
        kill(getpid(), SIGUSR1);
        sigpending(&set);
        printf("%d\n", sigismember(&set, SIGUSR1));
        pthread_create(&thread, 0, take_signal, (void *)how);
        pthread_join(thread, 0);
    }
    for (int call = 0; call < 6; call++) {
        pthread_create(&thread, 0, send_later, 0);
        if (call % 2)
            pthread_join(thread, 0);
        int count = call < 2   ? ppoll(0, 0, 0, &no_signal)
                    : call < 4 ? pselect(0, 0, 0, 0, 0, &no_signal)
                               : epoll_pwait(epoll_create1(0), &event, 1, -1, &no_signal);
        sigprocmask(SIG_BLOCK, 0, &set);
        printf("%d %d %d\n", count, handled, sigismember(&set, SIGUSR1));
    }
    ppoll(0, 0, &(struct timespec){0, 1000}, &no_signal);
    kill(getpid(), SIGUSR1);
    printf("%d\n", handled);
}

static int poller;

static void control(int operation, int descriptor, unsigned events) {
    printf("(%d) ", epoll_ctl(poller, operation, descriptor, &(struct epoll_event){events}) ? errno : 0);
}

static void look_twice(void) {
    for (int look = 0; look < 2; look++) {
        struct epoll_event event = {0};
        epoll_wait(poller, &event, 1, 0);
        printf("%x%c", event.events, " \n"[look]);
    }
}

static void triggers(void) {
    unsigned modes[] = {0, EPOLLET, EPOLLONESHOT, EPOLLET | EPOLLONESHOT};
    poller = epoll_create1(0);
    for (int index = 0; index < 4; index++) {
        unsigned mode = modes[index];
        pipe(ends);
        control(EPOLL_CTL_MOD, ends[0], EPOLLIN), control(EPOLL_CTL_ADD, ends[0], EPOLLIN | mode), look_twice();
        feed(0), look_twice();
        feed(0), look_twice();
        read(ends[0], &byte, 1), look_twice();
        control(EPOLL_CTL_ADD, ends[0], EPOLLIN), control(EPOLL_CTL_MOD, ends[0], EPOLLIN | mode), look_twice();
        close(ends[1]), look_twice();
        close(ends[0]), look_twice();

        eventfd_t count;
        int counter = eventfd(0, 0);
        control(EPOLL_CTL_ADD, counter, EPOLLIN | EPOLLOUT | mode), look_twice();
        eventfd_write(counter, 1), look_twice();
        eventfd_read(counter, &count), look_twice();
        control(EPOLL_CTL_DEL, counter, 0), control(EPOLL_CTL_DEL, counter, 0), close(counter);
    }
}

static void describe(int signal, siginfo_t *info, void *context) {
    printf("%d %d %d\n", signal, info->si_code, info->si_pid == getpid());
}

static void senders(void) {
    int all[] = {SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM};
    for (int index = 0; index < 4; index++)
        sigaction(all[index], &(struct sigaction){.sa_sigaction = describe, .sa_flags = SA_SIGINFO}, 0);
    kill(getpid(), SIGUSR1), raise(SIGUSR2);
    close(ends[0]), feed(0);
    sigaddset(&user_signal, SIGUSR1), sigaddset(&user_signal, SIGALRM);
    sigprocmask(SIG_BLOCK, &user_signal, 0);
    ualarm(1000, 0), sigsuspend(&no_signal);
    raise(SIGUSR1), kill(getpid(), SIGUSR1);
    sigprocmask(SIG_UNBLOCK, &user_signal, 0);
}

int main(void) {
    pipe(ends);
    switch (kind = getchar()) {
    case 'r': reads(); break;
    case 'w': signals(); break;
    case 'n': sleeps(); break;
    case 't': time_left(); break;
    case 'h': hang_ups(); break;
    case 'b': blocked_signals(); break;
    case 'o': triggers(); break;
    case 'k': senders(); break;
    default: descriptors();
    }
}
