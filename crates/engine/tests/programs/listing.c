/* Removes each entry as it is listed, from a folder too large for one getdents. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void) {
    char name[256];
    getchar();
    mkdir("many", 0755);
    for (int index = 0; index < 400; index++) {
        sprintf(name, "many/%0200d", index);
        close(creat(name, 0644));
    }
    DIR *folder = opendir("many");
    int removed = 0, left = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        removed += !unlinkat(dirfd(folder), entry->d_name, 0);
    for (rewinddir(folder); readdir(folder);)
        left++;
    printf("%d %d %d\n", removed, left, rmdir("many"));
}
