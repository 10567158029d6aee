/* Its argument names the way in which it is stopped in the middle of a block. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

static int cell, *first = &cell, *second = &cell;
static sigjmp_buf back;

static int store(void) {
    *first = 1;
    *second = 2;
    cell++;
    return cell;
}

static int test(int *pointer) {
    cell = 1;
    if (
        *pointer)
        return 1;
    return 0;
}

static void *run(void *unused) { store(); }
static void leave(int signal) { siglongjmp(back, 1); }

static void kill_self(long id) {
    __asm__ volatile("mov $62, %%eax; syscall" : : "D"(id), "S"(SIGTERM) : "rax", "rcx", "r11");
    cell++;
}

int main(int count, char **words) {
    pthread_t thread;
    switch (*words[1]) {
    case '1': first = 0; return store();
    case '2': second = 0; return store();
    case 'a': store(); first = 0; return store();
    case 't': second = 0; pthread_create(&thread, 0, run, 0); pause();
    case 'h': first = 0; signal(SIGSEGV, leave); return sigsetjmp(back, 1) || store();
    case 'r': first = 0; signal(SIGSEGV, leave); if (sigsetjmp(back, 1)) first = &cell; return store();
    case 's': first = second = 0; signal(SIGSEGV, leave); sigsetjmp(back, 1);
        if (++count == 6) first = &cell;
        return count == 9 || store();
    case 'c': return test(0);
    case 'k': kill_self(getpid());
    }
    return store();
}
