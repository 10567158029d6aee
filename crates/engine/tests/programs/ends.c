/* Ends in the way that the first byte of input names. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int zero, minus_one = -1, smallest = INT_MIN;
static char *volatile block;

static int recurse(int n) { volatile char frame[100] = {n}; return recurse(n + 1) + frame[0]; }
static void report(int signal) { abort(); }

int main(void) {
    switch (getchar()) {
    case 'z': return smallest / zero;
    case 'o': return smallest / minus_one;
    case 'n': return ((int *)(long)zero)[3];
    case 'j': return ((int (*)(void))(long)zero)();
    case 'i': return *(int *)(0x123456789000L + zero);
    case 'g': return *(int *)(0x4141414141414141L + zero);
    case 'w': return *(volatile char *)"constant" = 1;
    case 's': return recurse(0);
    case 'a': abort();
    case 't': __builtin_trap();
    case 'r': signal(SIGSEGV, report); return *(int *)(long)zero;
    case 'k': return raise(SIGTERM);
    case 'h': for (;;) {}
    case 'H': __asm__ volatile("1: lea 1b(%rip), %rax; jmp *%rax");
    case 'p': return pause();
    case 'l': for (;;) sleep(1000);
    case 'm': for (;;) block = memset(malloc(1 << 16), 1, 1 << 16);
    case 'M': block = malloc(1L << 32); memset(block, 1, 1L << 32); return 0;
    case 'u': block = malloc(1L << 32); return block[1L << 31] = 6;
    case 'e': for (;;) puts("endless");
    }
    return 0;
}
