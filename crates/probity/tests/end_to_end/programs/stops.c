/* Its argument names the way in which it is stopped in the middle of a block. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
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

static void kill_self(long id, long signal) {
    __asm__ volatile("mov $62, %%eax; syscall" : : "D"(id), "S"(signal) : "rax", "rcx", "r11");
    cell++;
}

static char page[4096] __attribute__((aligned(4096)));
static void open_page(int signal) { mprotect(page, sizeof page, PROT_READ | PROT_WRITE); }
static void read_page(void) {
    cell = page[0];
    cell++;
}

static void poke(int *pointer) {
    *pointer = 1;
    cell++;
}
static void rest(int *pointer) {}
static void (*const turns[])(int *) = {rest, rest, poke, poke};
static int *const pointers[] = {0, 0, &cell, 0};

static void overflow(void) {
    char large[1 << 30];
    large[0] = 1;
    cell++;
}

#define TEN(it) it it it it it it it it it it
#define SURVIVE if (!sigsetjmp(back, 1)) *first = cell++;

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
    case 'k': kill_self(getpid(), SIGTERM);
    case 'K': kill_self(getpid(), SIGKILL);
    case 'p': signal(SIGSEGV, open_page);
    case 'P': mprotect(page, sizeof page, PROT_NONE); read_page(); return 0;
    case 'l': for (int turn = 0;; turn++) turns[turn](pointers[turn]);
    case 'o': overflow();
    case 'm': first = 0; signal(SIGSEGV, leave); TEN(TEN(SURVIVE)) return sigsetjmp(back, 1) || store();
    }
    return store();
}
