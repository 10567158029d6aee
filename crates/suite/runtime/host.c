/* The program in which a library's harness runs. The preloaded driver takes the place of this main. */
int main(void) { return 127; }
