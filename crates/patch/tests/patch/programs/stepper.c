/* Preloaded, it has the processor trap after each instruction, and lists the program's own in the file `steps`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST = 1 << 18 };
static unsigned long *steps, bias;

static void step(int number, siginfo_t *details, void *context)
{
    unsigned long address = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - bias;
    if (address < 1 << 24)
        steps[++steps[0]] = address;
}

__attribute__((constructor)) static void begin(void)
{
    int file = open("steps", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (ftruncate(file, 8 * MOST))
        _exit(99);
    steps = mmap(0, 8 * MOST, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    bias = _r_debug.r_map->l_addr;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO}, 0);
    __asm__ volatile("sub $128, %rsp; pushf; orl $0x100, (%rsp); popf; add $128, %rsp");
}
