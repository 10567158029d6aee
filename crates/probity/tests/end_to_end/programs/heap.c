/* Each case has the one defect that its comment names, on that line. argv[1] names the case. */
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

#define EXPECT(condition) if (!(condition)) _exit(99)

static volatile long sink;
static void *volatile kept;

static char *filled(size_t size) { return kept = memset(malloc(size), 'a', size); }

static void past(void) { filled(13)[13] = 0; } /* heap-overflow */
static void before(void) { sink = filled(16)[-1]; } /* heap-overflow */
static void straddle(void) { sink = *(int *)(filled(6) + 4); } /* heap-overflow */
static void large(void) { sink = filled(300001)[300001]; } /* heap-overflow */
static void aligned(void) { ((char *)(kept = aligned_alloc(256, 256)))[256] = 0; } /* heap-overflow */
static void length(void) { sink = strlen(filled(7)); } /* heap-overflow */
static void copy(void) { strcpy(filled(5), "hello"); } /* heap-overflow */
static void append(void) { strcat(strcpy(filled(4), "ab"), "cd"); } /* heap-overflow */
static void compare(void) { sink = memcmp(filled(3), "aaaa", 4); } /* heap-overflow */
static void move(void) { char from[100] = ""; memcpy(filled(99), from, 100); } /* heap-overflow */
static void fill(void) { memset(filled(20000), 0, 20001); } /* heap-overflow */
static void wide(void) { wcscpy((wchar_t *)filled(11), L"ab"); } /* heap-overflow */
static void format(void) { sprintf(filled(3), "%d", 123); } /* heap-overflow */
static void kernel(void) { sink = read(0, filled(8), 9); } /* heap-overflow */
static void stale(void) { char *p = filled(4); free(p); sink = *p; } /* use-after-free */
static void moved(void) { char *p = filled(4); kept = realloc(p, 5); sink = *p; } /* use-after-free */
static void twice(void) { char *p = filled(4); free(p); free(p); } /* double-free */
static void inside(void) { free(filled(32) + 16); } /* invalid-free */
static void local(void) { char here[32]; free(kept = here); } /* invalid-free */
static void lost(void) { kept = malloc(10); kept = 0; } /* leak */
static void ring(void) { void **a = malloc(8), **b = malloc(8); *a = b; *b = a; } /* leak */
static void *forget(void *_) { char *volatile p = malloc(9); return 0; } /* leak */
static void thread(void) { pthread_t id; pthread_create(&id, 0, forget, 0); pthread_join(id, 0); }
static void child(void) { if (fork()) wait(0); else filled(1)[1] = 0; } /* heap-overflow */

static void *churn(void *seed) {
    char *blocks[64] = {0};
    for (int round = 0; round < 20000; round++) {
        int at = rand_r((unsigned *)&seed) % 64, size = 1 + rand_r((unsigned *)&seed) % (round % 50 ? 3000 : 400000);
        EXPECT(!blocks[at] || blocks[at][0] == at);
        if (round % 2)
            free(blocks[at]), blocks[at] = calloc(size, 1), sink = blocks[at][size - 1] ? *(int *)0 : 0;
        else
            blocks[at] = realloc(blocks[at], size);
        blocks[at][size - 1] = 1;
        blocks[at][0] = at;
    }
    for (int at = 0; at < 64; at++)
        free(blocks[at]);
    return 0;
}

static void clean(void) {
    for (size_t size = 1; size < 140; size++) {
        char *a = filled(size), *b = filled(size);
        sink = strnlen(a, size) + memcmp(a, b, size) + strncmp(a, b, size) + !memchr(a, 'a', 999) + !memrchr(a, 0, size);
        a[size - 1] = 0;
        sink = strlen(strcpy(b, a)) + strcasecmp(a, b) + strspn(a, "ab") + strcspn(a, "x") + !strstr(a, "ab");
        sink = !strrchr(a, 'b') + !strchr(a, 'b') + !strncpy(b, "", size) + !strncat(b, a, size) + snprintf(0, 0, "%s", a);
        free(a), free(b);
    }
    pthread_t ids[3];
    for (long i = 0; i < 3; i++)
        pthread_create(&ids[i], 0, churn, (void *)i);
    for (int i = 0; i < 3; i++)
        pthread_join(ids[i], 0);
    void *block;
    EXPECT(!posix_memalign(&block, 4096, 10) && (uintptr_t)block % 4096 == 0 && malloc_usable_size(block) == 10);
    EXPECT(!realloc(block, SIZE_MAX / 2) && errno == ENOMEM && !calloc(SIZE_MAX / 2, 4));
    kept = (char *)block + 5;
    void **table = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *table = malloc(77);
    EXPECT(!mprotect(table, 4096, PROT_READ));
}

#define CASE(name) if (!strcmp(argv[1], #name)) name();

int main(int argc, char **argv) {
    CASE(past) CASE(before) CASE(straddle) CASE(large) CASE(aligned) CASE(length) CASE(copy) CASE(append) CASE(compare)
    CASE(move) CASE(fill) CASE(wide) CASE(format) CASE(kernel) CASE(stale) CASE(moved) CASE(twice) CASE(inside)
    CASE(local) CASE(lost) CASE(ring) CASE(child) CASE(clean)
    if (!strcmp(argv[1], "forget"))
        thread();
}
