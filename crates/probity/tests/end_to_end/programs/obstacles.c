/* Each marked branch can go only one way, for the reason that its mark names. */
#include <stdio.h>
#include <stdlib.h>

static volatile int verbose;

static void explain_at_length(int depth) {
    for (int i = 0; i < depth; i++)
        if (i % 2)
            puts("odd");
        else
            puts("even");
}

static void through_x87(int byte) {
    long double wide = byte;
    if (wide * wide < -1) /* unmodelled */
        puts("imaginary");
}

int main(void) {
    int byte = getchar();
    if (verbose) /* independent */
        explain_at_length(byte);
    char *copy = malloc(10);
    if (!copy) /* needs-failure */
        return 1;
    if (byte > 100)
        if (byte < 50) /* infeasible */
            puts("both");
    through_x87(byte);
    free(copy);
    return 0;
}
