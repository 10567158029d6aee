/* Threads compute while signals rain on them. The sums must not change, and blocking calls must restart or fail. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static atomic_int handled, finished;
static int ends[2];
static pthread_mutex_t orphan;

static void inner(int signal) { volatile double spoil = signal; spoil *= 1.5; }
static void outer(int signal) { raise(SIGUSR2); handled++; }
static void feed(int signal) { write(ends[1], "x", 1); }
static void interrupt(int signal) {}
static long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static long (*volatile indirect)(long) = fibonacci;

static void *work(void *result) {
    char from[5000] = "text", to[5000];
    long wrong = 0;
    while (handled < 300) {
        double sum = 0;
        for (int i = 0; i < 100; i++)
            sum += indirect(i % 8) * 0.5 + strlen(memcpy(to, from, sizeof to - i));
        wrong += sum != 600;
    }
    pthread_mutex_trylock(&orphan);
    finished++;
    return (void *)wrong;
}

int main(void) {
    pthread_t threads[2];
    pthread_mutexattr_t robust;
    void *wrong;
    char byte;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&orphan, &robust);
    signal(SIGUSR1, outer);
    signal(SIGUSR2, inner);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; finished < 2; i++, usleep(50))
        pthread_kill(threads[i % 2], SIGUSR1);
    for (int i = 0; i < 2; i++)
        if (!pthread_join(threads[i], &wrong))
            printf("%ld\n", (long)wrong);
    printf("%d\n", pthread_mutex_lock(&orphan) == EOWNERDEAD);

    pipe(ends);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = feed, .sa_flags = SA_RESTART}, 0);
    ualarm(20000, 0);
    printf("%zd\n", read(ends[0], &byte, 1));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, 0);
    ualarm(20000, 20000);
    printf("%d\n", read(ends[0], &byte, 1) < 0 && errno == EINTR);
    ualarm(0, 0);
    fflush(stdout);
    pthread_exit(0);
}
