/* Does what its argument names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int sink;
void in_child(void) { sink++; }
void in_handler(int number) { sink++; }
void before_kill(void) { sink++; }
void after_kill(void) { sink++; }
void after_protecting(void) { puts("protected"); }

int mappings(void)
{
    int lines = 0, c;
    FILE *maps = fopen("/proc/self/maps", "r");
    while ((c = getc(maps)) != EOF)
        lines += c == '\n';
    fclose(maps);
    return lines;
}

void *load_often(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    int before = mappings();
    for (int i = 0; i < 20; i++) {
        void *library = dlopen("./libplug.so", RTLD_NOW);
        sink += ((int (*)(int))dlsym(library, "called"))(i);
        dlclose(library);
    }
    printf("%d, leaks: %d\n", sink, mappings() > before + 10);
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (!strcmp(argv[1], "dlopen")) {
        pthread_create(&thread, 0, load_often, 0);
        pthread_join(thread, 0);
    } else if (!strcmp(argv[1], "fork")) {
        if (!fork()) {
            in_child();
            usleep(20000);
            _exit(0);
        }
        /* The child's end must not cut this short. */
        printf("%d\n", epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 60));
        wait(0);
        signal(SIGURG, in_handler);
        raise(SIGURG);
    } else if (!strcmp(argv[1], "protect")) {
        mprotect((void *)((long)after_protecting & -4096), 4096, PROT_READ | PROT_EXEC);
        after_protecting();
    } else {
        before_kill();
        raise(SIGKILL);
        after_kill();
    }
    return sink;
}
