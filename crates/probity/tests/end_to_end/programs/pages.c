/* Whole pages from the allocator. With an argument, it prints the last byte of one without having written it. */
#include <malloc.h>
#include <stdio.h>

int main(int argc, char **argv) {
    getchar();
    char *aligned = valloc(10), *rounded = pvalloc(10);
    if (!aligned)
        return free(rounded), puts("no valloc"), 3;
    if (!rounded)
        return free(aligned), puts("no pvalloc"), 4;
    if (argc > 1)
        printf("%d\n", rounded[4095]);
    free(aligned);
    free(rounded);
}
