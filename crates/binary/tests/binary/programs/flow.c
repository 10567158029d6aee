#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline))

volatile int sink;

APART void die(const char *why)
{
    fputs(why, stderr);
    exit(2);
}

APART __attribute__((cold)) void rarely(int c)
{
    sink = c;
}

APART int leaf(int c)
{
    return c * sink + 1;
}

APART int tail(int c)
{
    return leaf(c + 1);
}

APART int classify(const char *text)
{
    int sum = 0;
    for (; *text; text++) {
        switch (*text) {
        case 'a': sum += leaf(1); break;
        case 'b': sum ^= tail(2); break;
        case 'c': sink = sum; break;
        case 'd': rarely(sum); sum = leaf(sum); break;
        case 'e': sum -= sink; break;
        case 'f': sum *= sink; break;
        case 'g': die("g"); sink = 7; break;
        }
    }
    return sum;
}

APART int interpret(const char *text)
{
    static void *const steps[] = {&&stop, &&up, &&down, &&twice};
    int value = sink;
    goto *steps[*text++ & 3];
up:
    value += sink;
    goto *steps[*text++ & 3];
down:
    value -= leaf(value);
    goto *steps[*text++ & 3];
twice:
    sink = value * 2;
    goto *steps[*text++ & 3];
stop:
    return value;
}

int main(int argc, char **argv)
{
    sink = classify(argv[1]) + interpret(argv[1]);
    return 0;
}
