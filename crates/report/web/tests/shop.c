/* Each line that prints has a word of its own, so a test's output tells which of them it reaches.
 * </script><img src=x onerror="document.title = 'run'"><!-- <script> must all stay text. */
#include <stdio.h>

int share(int total, int ways);

static volatile int verbose;

int main(void) {
    int kind = getchar(), size = getchar();
    if (verbose)
        puts("chatter");
    if (kind == 'a' && size > 'm')
        puts("apples <b>bold</b>");
    if (kind == 'a' || kind == 'p')
        puts("fruit");
    if (kind == '<' && size == 'i')
        return share(100, getchar() - '>') > 1000;
    puts("done");
    return 0;
}
