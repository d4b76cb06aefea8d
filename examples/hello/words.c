/* Counts the words on standard input. */
#include <ctype.h>
#include <stdio.h>

int main(void) {
    unsigned long words = 0;
    for (int previous = ' ', next; (next = getchar()) != EOF; previous = next)
        words += isspace(previous) && !isspace(next);
    printf("%lu\n", words);
    return 0;
}
