/* One defect of each kind. Each marked line names the kind that must be reported there. */
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static volatile int zero, minus_one = -1, lowest = INT_MIN, sink;

__attribute__((noinline)) static void helper(void) {
    for (int i = 0; i < 50; i++)
        sink += i;
}

__attribute__((noinline)) static void spin(void) {
    for (;;) helper(); /* hang */
}

__attribute__((noinline)) static int recurse(int depth) {
    volatile char frame[512];
    frame[0] = depth;
    helper();
    return zero ? 0 : recurse(depth + 1) + frame[0]; /* stack-exhaustion */
}

int main(void) {
    char in[64] = {0};
    if (read(0, in, sizeof in) < 1)
        return 1;
    if (in[0] == 'z')
        sink = 100 / zero; /* division-by-zero */
    if (in[0] == 'o')
        sink = lowest / minus_one; /* division-overflow */
    if (in[0] == 'n')
        sink = *(int *)(long)zero; /* null-dereference */
    if (in[0] == 'i')
        sink = *(int *)(0x123400000000 + zero); /* invalid-access */
    assert(in[0] != 'a'); /* abort */
    if (in[0] == 'r')
        sink = recurse(0);
    if (in[0] == 'h')
        spin();
    return puts("fine"), 0;
}
