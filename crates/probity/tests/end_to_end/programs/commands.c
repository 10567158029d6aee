/* A command letter and its operands, from standard input or a file. Each answer lies behind a guard of its own. */
#include <stdio.h>
#include <string.h>

#ifndef GREETING
#define GREETING "hello"
#endif

__attribute__((noinline)) static int parse_word(const char *word) {
    if (strcmp(word, "world") == 0)
        return puts(GREETING), 0;
    return puts("stranger"), 0;
}

__attribute__((noinline)) static int parse_digit(char digit) {
    if (digit < '0' || digit > '9')
        return fputs("no digit\n", stderr), 3;
    if (digit == '7')
        return puts("lucky"), 0;
    return printf("digit %c\n", digit), 0;
}

int main(int argc, char **argv) {
    char line[32] = {0};
    FILE *in = argc > 1 ? fopen(argv[1], "r") : stdin;
    if (!in || !fread(line, 1, sizeof line - 1, in))
        return 1;
    if (line[0] == 'w')
        return parse_word(line + 1);
    if (line[0] == 'd')
        return parse_digit(line[1]);
    return puts("unknown"), 2;
}
