/* Heap defects that need the right input. Each comment names the one on its line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile int sink;
static int *early;

int main(void) {
    early = calloc(50, sizeof *early);
    unsigned char in[4] = {0};
    fread(in, 1, 4, stdin);
    char *block = calloc(1, 40), **holder = malloc(8), *sized = malloc(in[1] + 100);
    *holder = block;
    if (in[0] == 'i' && in[1] <= 50)
        sink = early[in[1]]; /* heap-overflow */
    if (in[0] == 's' && in[2] == 'z' && in[1] > 76)
        sized[177] = 1; /* heap-overflow */
    if (in[0] == 'm' && in[1] <= 41)
        memset(block, 0, in[1]); /* heap-overflow */
    if (in[0] == 'l')
        sink = !strdup("lost"); /* leak */
    free(holder);
    if (in[0] == 'c')
        sink = **holder; /* use-after-free */
    free(block);
    free(sized);
}
