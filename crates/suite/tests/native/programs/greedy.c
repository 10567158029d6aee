// `greedy WHAT` uses too much of something, or only seems to. It stops by itself if nothing else stops it.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define ON(name) if (!strcmp(argv[1], name))

static char block[4096];

int main(int argc, char **argv) {
  alarm(100);
  ON("spin") for (;;) {}
  ON("spin-in-child") fork() ? pause() : ({ alarm(100); for (;;) {} 0; });
  ON("sleep") pause();
  ON("stop") raise(SIGSTOP);
  ON("work") while (clock() < CLOCKS_PER_SEC / 20) {}
  ON("crash") *(volatile int *)0 = 0;
  ON("abort") abort();
  ON("status") return 139;
  ON("reserve") *(char *)mmap(0, 1L << 44, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) = 1;
  ON("memory") memset(malloc(40 << 20), 1, 40 << 20), pause();
  ON("print") for (;;) write(1, block, sizeof block);
  ON("file") for (int fd = creat("big", 0600), i = 0; i < 1000; i++) write(fd, block, sizeof block);
  ON("files") for (int i = 0; i < 50; i++) sprintf(block, "%d", i), write(creat(block, 0600), block, sizeof block);
  ON("deep") for (int i = 0; i < 3000; i++) mkdir("folder", 0700), chdir("folder"), chmod("..", 0);
  ON("fork") {
    for (int i = 0; i < 1100 && fork() > 0; i++) {}
    alarm(100), pause();
  }
  ON("daemon") if (!fork() && setsid() && !fork()) alarm(100), pause();
  ON("daemon-and-sleep") fork() || setsid(), alarm(100), pause();
  return 0;
}
