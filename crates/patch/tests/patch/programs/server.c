/* Threads check their own arithmetic under a rain of signals, while the first answers a byte with a byte. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

volatile unsigned sink;

__attribute__((noinline)) unsigned steps(unsigned x)
{
    unsigned count = 0;
    for (; x != 1; count++)
        x = x & 1 ? 3 * x + 1 : x / 2;
    return count;
}

void on_alarm(int number) { sink = steps(7 + sink % 2); }

void *work(void *unused)
{
    for (volatile unsigned start = 27;; usleep(20))
        for (int i = 0; i < 200; i++)
            if (steps(start) != 111)
                abort();
}

__attribute__((noinline)) void on_a(void) { sink += 1; }
__attribute__((noinline)) void on_b(void) { sink += 2; }
__attribute__((noinline)) void on_c(void) { sink += 3; }

void on_x(int *volatile nowhere)
{
    sink = 1;
    *nowhere = 2;
    sink = 3;
}

int main(void)
{
    pthread_t thread;
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    for (int i = 0; i < 3; i++)
        pthread_create(&thread, 0, work, 0);
    for (char request; read(0, &request, 1) == 1 && write(1, &request, 1) == 1;) {
        if (request == 'a')
            on_a();
        if (request == 'b')
            on_b();
        if (request == 'c')
            on_c();
        if (request == 'x')
            on_x(0);
    }
    return 0;
}
