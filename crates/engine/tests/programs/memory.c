/* Changes every kind of memory after the snapshot. A run that sees an earlier run's changes prints them. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static int counter = 5;
static char large[8 << 20];
static __thread int local = 7;

static char *pages(size_t size, int protection) { return mmap(0, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

int main(void) {
    char *early = pages(5 * 4096, PROT_READ | PROT_WRITE), *reserved = pages(1 << 30, PROT_NONE);
    char *heap = strdup("heap"), *blank = pages(4096, PROT_READ | PROT_WRITE);
    memset(early, 'e', 5 * 4096);
    mprotect(early + 4 * 4096, 4096, PROT_READ);
    int c = getchar() & 255;

    printf("%d %d %s %d\n", counter++, local++, heap, large[c * 30000]++);
    heap[0] = 'H';
    printf("%c%c%c%c%c\n", early[0], early[4096], early[2 * 4096], early[3 * 4096], early[4 * 4096]);
    early[0] = early[4096] = 'x';
    if (c & 1)
        mprotect(early, 4096, PROT_READ);
    if (c & 2)
        printf("%d\n", *(char *)mmap(early + 4096, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    if (c & 4)
        munmap(early + 2 * 4096, 4096);
    if (c & 8 && !madvise(early + 3 * 4096, 4096, MADV_DONTNEED))
        printf("%d\n", early[3 * 4096]);
    if (c & 16 && !mprotect(early + 4 * 4096, 4096, PROT_READ | PROT_WRITE))
        early[4 * 4096] = 'w';
    if (c & 32 && !mprotect(reserved, 4 << 20, PROT_READ | PROT_WRITE))
        printf("%d\n", reserved[3 << 20]++);
    /* A page that is blank when it is first discarded, and written before it is discarded again. */
    madvise(blank, 4096, MADV_DONTNEED);
    blank[0] = 1;
    madvise(blank, 4096, MADV_DONTNEED);
    printf("%d\n", blank[0]);
    if (c & 64)
        printf("%d\n", ((char *)memset(large, 1, sizeof large))[c]);

    /* The heap grows, shrinks, and must come back zeroed. */
    char *blocks[40];
    long sum = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 40; i++) {
            blocks[i] = calloc(1, 60000);
            sum += blocks[i][59999]++;
        }
        for (int i = 0; i < 40; i++)
            free(blocks[i]);
    }
    char *growing = 0;
    for (size_t size = 200000; size < 5000000; size *= 2) {
        growing = realloc(growing, size);
        growing[size - 1] = (char)c;
        sum += growing[199999];
    }
    printf("%ld\n", sum);
}
