/* Handles the failure of each call in its own way. With CARELESS it mishandles two. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int complain(const char *what, int status) {
    fprintf(stderr, "%s %s: %s\n", getenv("WHO"), what, strerror(errno));
    return status;
}

static int grow(void) {
    char *small = calloc(1, 8);
    if (!small)
        return complain("calloc", 14);
    char *large = realloc(small, 64);
    if (!large) {
        free(small);
        return complain("realloc", 15);
    }
    free(large);
    return 0;
}

static void stamp(void) {
    char *mark = malloc(1);
#ifndef CARELESS
    if (!mark)
        return;
#endif
    *mark = 1;
    free(mark);
}

int main(int argc, char **argv) {
    char first = 0;
    int file = open(argv[1], O_RDONLY);
    if (file < 0)
        return complain("open", 10);
    volatile long got = read(file, &first, 1);
#ifdef CARELESS
    while (got < 0) {}
#else
    if (got < 0)
        return complain("read", 11);
#endif
    if (write(1, "hello\n", 6) < 0)
        return complain("write", 12);
    if (first == 's')
        stamp();
    return first == 'g' ? grow() : 0;
}
