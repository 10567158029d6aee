static int total;

static void add(int amount)
{
    if (amount < 0)
        return;
    total += amount;
}

static int
never_called(int x)
{
    int y = x * 2;
    return y + 1;
}

static int one_line(int x) { return x + 1; }

static int digit(int c) {
    if (c >= '0' &&
        c <= '9')
        return c - '0';
    else if (c == 'z')
        return never_called(c);
    return -1;
}

static void reset(void)
{
    total = 0;
}

int main(int argc, char **argv)
{
    const char *p = argv[1];
    reset();
    while (*p) {
        int c = *p++;
        if (c == ' ')
            continue;
        if (c == '.')
            break;
        if (c == '!')
            goto out;
        add(digit(c));
    }
    for (int i = 0; i < total; i++)
        argc = one_line(argc);
    do {
        total--;
    } while (total > 0);
out:
    return 0;
}
