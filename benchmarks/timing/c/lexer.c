/* Prints a digest of the tokens that stb_c_lexer finds in standard input. -DHARNESS makes it a libFuzzer target. */
#include <stdio.h>
#include <string.h>
#define STB_C_LEXER_IMPLEMENTATION
#include <stb/stb_c_lexer.h>

enum { LONGEST = 4096 };

static unsigned long digest(const void *data, size_t size) {
    /* The lexer reads past the end of an unfinished string, so quotes stand there to stop it. */
    static const char fence[] = "\0\0\"\"\"";
    static char text[LONGEST + sizeof fence], store[2 * LONGEST];
    if (size > LONGEST) size = LONGEST;
    memcpy(text, data, size);
    memcpy(text + size, fence, sizeof fence);
    stb_lexer lexer;
    stb_c_lexer_init(&lexer, text, text + size, store, sizeof store);
    unsigned long sum = 0;
    while (lexer.parse_point < text + size && stb_c_lexer_get_token(&lexer)) {
        sum = sum * 31 + lexer.token;
        if (lexer.token == CLEX_parse_error) break;
    }
    return sum;
}

#ifdef HARNESS
volatile unsigned long result;

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
    result = digest(data, size);
    return 0;
}
#else
int main(void) {
    static char input[LONGEST];
    printf("%lu\n", digest(input, fread(input, 1, sizeof input, stdin)));
}
#endif
