/* Makes its borrowed group its own, settles as a daemon if it has an argument, and then opens a library. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int count, char **words)
{
    printf("secure: %lu\n", getauxval(AT_SECURE));
    if (setregid(getegid(), getegid()))
        return 1;
    if (count > 1) {
        words[1] = 0;
        unsetenv("PATH");
        if (getuid() ? prctl(PR_SET_DUMPABLE, 0) : setuid(65534))
            return 1;
    }
    return !dlopen("./libplug.so", RTLD_NOW);
}
