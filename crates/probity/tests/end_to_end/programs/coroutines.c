/* Two coroutines take turns with main. One stack lies below main's frame, and one inside it. */
#include <ucontext.h>

static ucontext_t home, contexts[2];
static volatile int sink;

static void work(void) { sink++; }
static void yield(int own) { swapcontext(&contexts[own], &home); work(); }
static void low(void) { for (int i = 0; i < 3; i++) yield(0); }
static void high(void) { for (int i = 0; i < 3; i++) yield(1); }
static void resume(int which) { swapcontext(&home, &contexts[which]); work(); }

static void prepare(int which, char *stack, void (*body)(void)) {
    getcontext(&contexts[which]);
    contexts[which].uc_stack = (stack_t){.ss_sp = stack, .ss_size = 1 << 15};
    contexts[which].uc_link = &home;
    makecontext(&contexts[which], body, 0);
}

int main(void) {
    static char below[1 << 15];
    char inside[1 << 15];
    for (int round = 0; round < 2; round++) {
        prepare(0, below, low);
        prepare(1, inside, high);
        for (int i = 0; i < 8; i++)
            resume(i % 2);
    }
}
