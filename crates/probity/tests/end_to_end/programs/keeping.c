/* A child keeps its blocks in odd places, and loses one. Its parent counts its page faults. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

struct __attribute__((packed)) node {
    char tag;
    struct node *next;
};

struct node list, cursor;
static void *volatile kept;
static volatile long disguised, spins;

static void *map(size_t size, int flags) { return mmap(0, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0); }

static void *hold_in_register(void *unused) {
    __asm__ volatile("mov %1, %%rbx; not %%rbx; 1: incq %0; jmp 1b"
                     : "+m"(spins) : "m"(disguised) : "rbx");
}

static void **attach(void) {
    int id = shmget(IPC_PRIVATE, 10000, 0600);
    void **segment = shmat(id, 0, 0);
    shmctl(id, IPC_RMID, 0);
    return segment;
}

static void keep(void) {
    void **attached = attach(), **detached = attach();
    attached[1200] = malloc(7);
    detached[0] = malloc(8); /* leak */
    char *vast = map(8ul << 30, MAP_PRIVATE | MAP_NORESERVE);
    *(void **)(vast + (5ul << 30)) = malloc(1);
    void *across_pages = malloc(2);
    memcpy(vast + 4093, &across_pages, 8);
    list.next = calloc(1, sizeof list);
    list.next->next = calloc(1, sizeof list);
    cursor.next = (struct node *)malloc(9 * sizeof list) + 4;
    kept = malloc(3); /* leak */
    kept = malloc(4ul << 30);
    ((void **)kept)[1 << 28] = malloc(4);
    disguised = ~(long)malloc(5);
    shmdt(detached);
}

int main(void) {
    void **shared = map(1 << 20, MAP_SHARED);
    shared[1 << 16] = malloc(6);
    if (fork()) {
        struct rusage usage;
        wait4(-1, 0, 0, &usage);
        return puts(usage.ru_minflt < 100000 ? "few pages were read" : "all pages were read") < 0;
    }
    pthread_t thread;
    keep();
    pthread_create(&thread, 0, hold_in_register, 0);
    while (spins < 100000)
        usleep(100);
}
