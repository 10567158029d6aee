/* Mishandles the heap when a call fails, unless it is TIDY. One block is lost in every run. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef TIDY
#define IF_TIDY(code) code
#define UNLESS_TIDY(code)
#else
#define IF_TIDY(code)
#define UNLESS_TIDY(code) code
#endif

static void *volatile always;

static void pair(void) {
    always = malloc(9); /* leak */
    always = 0;
    char *first = malloc(1); /* leak if malloc 5 */
    if (!first)
        return;
    char *second = malloc(2);
    if (!second) {
        IF_TIDY(free(first));
        return;
    }
    free(first), free(second);
}

static void say(void) {
    char *text = calloc(1, 3);
    if (text && write(1, text, 1) < 0) {
        UNLESS_TIDY(free(text));
    }
    free(text); /* double-free if write 1 */
}

static void grow(void) {
    char *small = malloc(4), *large = small ? realloc(small, 8) : 0;
    IF_TIDY(if (!large) { free(small); return; })
    char *either = large ? large : small;
    if (either)
        either[4] = 1; /* heap-overflow if malloc 8 */
    free(either);
}

int main(void) {
    char byte;
    read(0, &byte, 1);
    // The C library hands both on to malloc. Giving up with the first in hand is no leak.
    void *held = realloc(0, 5), *aligned;
    if (posix_memalign(&aligned, 8, 6))
        exit(1);
    pair(), say(), grow();
    free(held), free(aligned);
}
