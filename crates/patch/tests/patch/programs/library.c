volatile int calls;
__attribute__((constructor)) static void constructed(void) { calls++; }
int called(int x) { return x > 1 ? calls : -1; }
int never_called(void) { return calls * 2; }
