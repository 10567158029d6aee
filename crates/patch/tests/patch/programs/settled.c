/* Makes its borrowed group its own, and then opens a library. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

int main(void)
{
    printf("secure: %lu\n", getauxval(AT_SECURE));
    return setregid(getegid(), getegid()) || !dlopen("./libplug.so", RTLD_NOW);
}
