/* The process ends while a thread runs that has made no system call since its work. The argument says how. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static volatile char lines[100][64] __attribute__((aligned(64)));
static volatile int done;

void step(int line) {
    lines[line][0] = 1;
}

static void *work(void *unused) {
    for (int line = 0; line < 100; line++)
        step(line);
    /* Slow instructions, so that the records do not fill their buffer. */
    for (done = 1;;)
        __asm__ volatile(".rept 30; cpuid; .endr" : : : "rax", "rbx", "rcx", "rdx");
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 2)
        return 0;
    pthread_create(&thread, 0, work, 0);
    while (!done)
        usleep(100);
    if (*argv[1] == 'a')
        abort();
    if (*argv[1] == 'r')
        execl(argv[0], argv[0], NULL);
}
