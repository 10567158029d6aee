/* With an empty argument, no line with a comment runs. */
volatile int sink;

__attribute__((noinline)) int first(int x)
{
    return x * 77 + 1;
}

__attribute__((noinline)) int twin(int x) /* never */
{
    return x * 77 + 1; /* never */
}

__attribute__((noinline)) void choose(int x)
{
    int unused = 0;
    if (x) {
        sink = 1; /* never */
        unused = 2; /* never */
    }
    sink = 3;
}

int main(int argc, char **argv)
{
    choose(*argv[1]);
    if (*argv[1])
        sink = twin(argc); /* never */
    return !first(argc);
}
