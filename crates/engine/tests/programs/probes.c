#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static union { char text[64]; unsigned word; } in;
    long size = read(0, in.text, 63), stars = 0;
    for (long i = 0; i < size; i++)
        if (in.text[i] == '*')
            stars++;
    if (in.word == 0xfeedf00d || strcmp(in.text, "keyword") == 0)
        return 1;
    for (int i = 1; i < argc; i++)
        puts(argv[i]);
    return stars == 2;
}
