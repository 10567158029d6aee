/* Keeps a running total: each line of input is a command such as "add 5". docs/tutorial.md gives it tests, and finds
 * the defect in it. */
#include <stdio.h>
#include <string.h>
#include <time.h>

static int apply(const char *command, long number, long *total) {
    if (strcmp(command, "add") == 0) {
        *total += number;
    } else if (strcmp(command, "take") == 0) {
        if (number > *total) return 0;
        *total -= number;
    } else if (strcmp(command, "share") == 0) {
        *total /= number;
    } else {
        return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    FILE *in = argc > 1 ? fopen(argv[1], "r") : stdin;
    if (in == NULL) {
        perror(argv[1]);
        return 2;
    }
    char line[80], command[8], stamp[16];
    long total = 0;
    int number, rejected = 0;
    while (fgets(line, sizeof line, in)) {
        if (sscanf(line, "%7s %4d", command, &number) != 2 || !apply(command, number, &total)) rejected++;
    }
    fclose(in);

    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%H:%M:%S", gmtime(&now));
    printf("rejected: %d\n", rejected);
    printf("total at %s: %ld\n", stamp, total);
    return rejected > 0;
}
