/* A program that runs code before its entry point, and with -DLIBRARY a library whose constructor calls it. */
#include <stdio.h>

#ifdef LIBRARY
void called_by_library(void);
__attribute__((constructor)) static void constructed(void) { called_by_library(); }
#else
static void first(void) { printf("first "); }
__attribute__((section(".preinit_array"), used)) static void (*const preinit)(void) = first;
void called_by_library(void) { printf("called "); }
void never_called(void) { printf("never "); }
int main(void) { puts("main"); }
#endif
