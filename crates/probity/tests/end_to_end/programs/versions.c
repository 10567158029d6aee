/* -DLIMIT moves a boundary, and -DNEW adds a keyword. */
#include <stdio.h>
#include <string.h>

#ifndef LIMIT
#define LIMIT 7000
#endif

int main(void) {
    char word[16];
    int number;
    while (scanf("%15s %d", word, &number) == 2) {
        if (strcmp(word, "size") == 0) {
            if (number > LIMIT)
                puts("big");
            else
                puts("small");
        } else if (strcmp(word, "sign") == 0) {
            puts(number < 0 ? "minus" : "plus");
#ifdef NEW
        } else if (strcmp(word, "xyzzy") == 0) {
            puts(number % 2 ? "odd magic" : "even magic");
#endif
        } else {
            puts("unknown");
        }
    }
    return 0;
}
