/* A fuzzing harness. With -DIDLE_MAIN it is also a program that does nothing. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifndef GREETING
#define GREETING "hello"
#endif

static const char *state = "unready";

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    state = *argc > 1 ? (*argv)[1] : "ready";
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 4) return -1;
    if (memcmp(data, "ping", 4) == 0) printf("%s, %s\n", GREETING, state);
#ifdef OVERREAD
    if (data[0] == 'r') (void)*(volatile const uint8_t *)(data + size);
#endif
    return 0;
}

#ifdef IDLE_MAIN
int main(void) { return 0; }
#endif
