/* The test that compilers make of `case '+': case '.': case 'e':`. */
#include <stdio.h>

int main(void) {
    unsigned char found = 0;
    for (long c; (c = getchar()) != EOF;)
        if (c >= '+' && c <= 'e')
            __asm__("bt %1, %2; adc $0, %0" : "+r"(found) : "c"(c - '+'), "r"(1L | 1L << 3 | 1L << 58) : "cc");
    return found;
}
