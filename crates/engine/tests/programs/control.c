/* Control flow that a translator can get wrong. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

static jmp_buf back;
static ucontext_t caller, coroutine;
static volatile int depth;

static void leave(int n) { if (n) leave(n - 1); depth++; longjmp(back, 4); }
static void resume_twice(void) { puts("in"); swapcontext(&coroutine, &caller); puts("again"); }
static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* The flags live across a loop's back edge, a conditional and an indirect jump, and a return. */
static long carries(long count) {
    long sum = 0;
    __asm__ volatile("lea -128(%%rsp), %%rsp; stc\n"
                     "1: adc $-2, %0; dec %1; jnz 1b\n"
                     "   jc 2f; nop\n"
                     "2: adc $0, %0; mov $3, %%ecx\n"
                     "3: rcl %0; loop 3b; jrcxz 4f; ud2\n"
                     "4: lea 5f(%%rip), %%rax; stc; jmp *%%rax\n"
                     "5: adc $0, %0; push %0; call 6f; adc $0, %0; jmp 7f\n"
                     "6: stc; ret $8\n"
                     "7: lea 128(%%rsp), %%rsp"
                     : "+r"(sum), "+r"(count) : : "rax", "rcx", "cc", "memory");
    return sum;
}

/* As Go does: compares, calls a long routine that leaves the flags alone, and only then uses them. */
static long is_small(long value) {
    __asm__ volatile("lea -128(%%rsp), %%rsp; jmp 2f\n"
                     "1: .rept 80; lea 1(%%rcx), %%rcx; .endr; ret\n"
                     "2: mov %%rsp, %%rdi; mov %%rsp, %%rsi; cmp $32, %0; je 3f\n"
                     "   call 1b; call 1b\n"
                     "3: sbb %0, %0; lea 128(%%rsp), %%rsp"
                     : "+r"(value) : : "rcx", "rdi", "rsi", "cc", "memory");
    return value;
}

int main(void) {
    /* mov eax, [rip + 1]; ret; and the number that it loads, far from any cache */
    unsigned char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x8b\x05\x01\0\0\0\xc3\x2a\0\0\0", 11);
    int c = getchar() & 127;
    printf("%d\n", ((int (*)(void))code)());
    memcpy(code, "\xb8\0\0\0\0\xc3", 6);
    code[1] = (unsigned char)c;
    printf("%d\n", ((int (*)(void))code)());

    /* As a JVM tells a 386 from a 486: sets the alignment-check flag, jumps, and clears it. */
    memcpy(code + 17, "\x9c\x9c\x81\x0c\x24\0\0\x04\0\x9d\xeb\0\x9d\xb8\x07\0\0\0\xc3", 19);
    for (int i = 0; i < 3; i++)
        printf("%d\n", ((int (*)(void))(code + 17))());

    if (!setjmp(back))
        leave(c);
    static char stack[65536];
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){stack, 0, sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, resume_twice, 0);
    swapcontext(&caller, &coroutine);
    swapcontext(&caller, &coroutine);

    int numbers[500];
    for (int i = 0; i < 500; i++)
        numbers[i] = (i * 7919 + c) % 1009;
    qsort(numbers, 500, sizeof *numbers, by_value);
    long double series = 0;
    for (int i = 1; i < 300000; i++)
        series += (long double)c / i;
    printf("%ld %ld\n", is_small(c), is_small(127 - c));
    printf("%d %d %ld %ld %Lf\n", depth, numbers[250], carries(c + 1), carries(200000), series);
}
