/* Runs `step` 7,000 times: below a longjmp, in two threads, in a child, and after an exec. */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static jmp_buf out;
static void step(void) {}
static void *work(void *unused) { for (int i = 0; i < 1000; i++) step(); return 0; }
static void escape(int depth) { if (depth) escape(depth - 1); work(0); longjmp(out, 1); }

int main(int count, char **arguments) {
    if (count > 1) return work(0), 5;
    if (!setjmp(out)) escape(2);
    work(0);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
    if (!fork()) return work(0), 0;
    wait(0);
    work(0);
    puts("done");
    fflush(stdout);
    execl(arguments[0], arguments[0], "again", NULL);
}
