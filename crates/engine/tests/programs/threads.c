#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static atomic_int started;
static int amount = -1, ends[2];
static long total;
static __thread long own;

static void *add(void *unused) {
    started++;
    pthread_mutex_lock(&lock);
    while (amount < 0)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 20000; i++) {
        pthread_mutex_lock(&lock);
        total += amount;
        own++;
        pthread_mutex_unlock(&lock);
    }
    usleep(1000);
    return write(ends[1], "x", 1) ? (void *)own : unused;
}

int main(void) {
    pthread_t threads[4];
    char byte;
    void *result;
    if (pipe(ends))
        return 1;
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], 0, add, 0);
    while (started < 2) {}
    int c = getchar() & 127;
    for (int i = 2; i < 4; i++)
        pthread_create(&threads[i], 0, add, 0);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    pthread_mutex_lock(&lock);
    printf("%d\n", pthread_cond_timedwait(&changed, &lock, &now) == ETIMEDOUT);
    amount = c;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    printf("%zd\n", read(ends[0], &byte, 1));
    for (int i = 0; i < 4; i++)
        if (!pthread_join(threads[i], &result))
            printf("%ld\n", (long)result);
    printf("%ld %ld\n", total, own);
}
