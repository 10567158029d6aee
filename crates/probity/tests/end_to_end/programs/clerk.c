// Does what its input's first byte says, with all that a suite records: name, arguments, environment, files and time.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifndef CHANGE
#define CHANGE 0
#endif

static void put(const char *name, const char *text) {
  FILE *file = fopen(name, "w");
  if (file) fputs(text, file), fclose(file);
}

int main(int argc, char **argv) {
  char text[300] = "";
  struct stat found;
  switch (getchar()) {
  case 'a':
    for (int i = 0; i < argc; i++) printf("[%s]", argv[i]);
    printf("%s %s%s", getenv("ODD"), getenv("HOME"), CHANGE == 1 ? "\n" : "");
    break;
  case 'f':
    fgets(text, sizeof text, fopen("etc/rules", "r"));
    mkdir("out", 0755);
    put("out/a b\n$(c)", CHANGE == 2 ? "other" : text);
    symlink(CHANGE == 3 ? "there" : "/nowhere", "link");
    if (CHANGE != 4) unlink("etc/spare");
    if (CHANGE == 5) put("extra", "");
    if (CHANGE == 6) put("etc/rules", "");
    break;
  case 't':
    printf("at %ld: %d\n", (long)time(0), CHANGE == 7);
    break;
  case 'r':
    printf("steady %d\n", CHANGE == 8);
    if (CHANGE != 9) printf("%p\n", (void *)text);
    break;
  case 'w':
    fstat(0, &found);
    fprintf(stderr, "%s %ld %ld%c\n", getcwd(text, sizeof text), (long)found.st_mtime, (long)lseek(1, 0, SEEK_CUR), 0);
    return CHANGE == 10 ? 4 : 3;
  case 'o':
    put(argv[argc - 1], "spoilt");
    break;
  }
  if (CHANGE == 11) raise(SIGKILL);
}
