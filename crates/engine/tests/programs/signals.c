#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

static volatile sig_atomic_t seen;
static sigjmp_buf back;
static char stack[65536], *page;

static void count(int signal) { seen += signal; }
static void escape(int signal) { siglongjmp(back, signal); }
static void skip(int signal, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2; }

static void open_page(int signal, siginfo_t *info, void *context) {
    char here;
    printf("%td %d\n", (char *)info->si_addr - page, &here > stack && &here < stack + sizeof stack);
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

int main(void) {
    signal(SIGUSR1, count);
    page = mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    volatile int c = getchar() & 127, zero = 0;
    sigset_t set, none;
    sigemptyset(&none);
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, 0);
    raise(SIGUSR1);
    printf("%d\n", seen);
    printf("%d\n", sigsuspend(&none));
    kill(getpid(), SIGWINCH);

    signal(SIGALRM, count);
    ualarm(20000, 0);
    pause();
    printf("%d\n", seen);
    seen = 0;
    ualarm(2000, 0);
    while (!seen) {}

    signal(SIGFPE, escape);
    if (!sigsetjmp(back, 1))
        printf("%d\n", c / zero);
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, 0);
    __asm__ volatile("ud2");
    sigaltstack(&(stack_t){stack, 0, sizeof stack}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = open_page, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
    ((volatile char *)page)[c] = 9;
    printf("%d\n", page[c]);
}
