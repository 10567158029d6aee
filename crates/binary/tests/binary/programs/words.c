#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

struct keyword { int code; const char *name; } keywords[] = {{1, "while"}, {2, "if"}, {3, "+"}, {0, 0}};
static const char months[][8] = {"jan", "feb", "march"};
static const struct option options[] = {
    {"lines", required_argument, 0, 'n'}, {"colour", optional_argument, 0, 300}, {"quiet", no_argument, 0, 'Q'}, {0}};

int main(int argc, char **argv)
{
    int found = 0, option;
    while ((option = getopt_long(argc, argv, "+n:vw::", options, 0)) != -1)
        found += option;
    for (struct keyword *keyword = keywords; keyword->name; keyword++)
        found += !strcmp(keyword->name, argv[1]);
    if (strstr(argv[1], "needle") || found == 0x12345)
        puts(months[found % 3]);
    return sin(found) > 0.5;
}
