/* Its argument chooses the one thing that its outcome depends on. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static int counter, locks;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *add(void *unused) {
    if (locks) pthread_mutex_lock(&mutex);
    counter++; /* schedule */
    if (locks) pthread_mutex_unlock(&mutex);
    return 0;
}

static int add_twice(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, add, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
    return counter;
}

/* Its locals are in the red zone, over whatever the library left. */
static int unset_local(void) {
    long local[8];
    if (local[3] >> 12 & 1) return 1; /* uninitialised-stack */
    return 0;
}

/* A freed block holds a link and a random key. */
static int unset_block(void) {
    free(malloc(16));
    long *block = malloc(16);
    if (block[0] & 4) return 1; /* uninitialised-heap */
    return 0;
}

/* It looks at everything, and lets nothing show. */
static int steady(void) {
    char line[32] = "", *text = malloc(5), *zeros = calloc(1, 40);
    size_t room = malloc_usable_size(text);
    memset(text, 'x', room);
    text = realloc(text, 4000);
    time(0), getpid(), getrandom(line, 8, 0);
    locks = 1;
    printf("%d %c %d %s", add_twice(), text[room - 1], zeros[39], fgets(line, sizeof line, stdin));
    return 0;
}

int main(int count, char **arguments) {
    const char *kind = arguments[1];
    unsigned char byte;
    getrandom(&byte, 1, 0);
    if (!strcmp(kind, "uninitialised-stack")) return unset_local();
    if (!strcmp(kind, "uninitialised-heap")) return unset_block();
    if (!strcmp(kind, "addresses") && (size_t)malloc(1) >> 12 & 1) return 1; /* addresses */
    if (!strcmp(kind, "time") && time(0) % 7 == 0) return puts("Sunday"); /* time */
    if (!strcmp(kind, "random") && byte % 4 == 0) abort(); /* random */
    if (!strcmp(kind, "pid") && getpid() % 2) fclose(fopen("odd", "w")); /* pid */
    if (!strcmp(kind, "schedule")) return add_twice();
    if (!strcmp(kind, "date")) printf("%c %ld\n", getchar(), time(0));
    return !strcmp(kind, "steady") ? steady() : 0;
}
