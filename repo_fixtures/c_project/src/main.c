#include <stdio.h>
#include <stdlib.h>

#include "roman.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        char numeral[ROMAN_SIZE], *rest;
        long number = strtol(argv[i], &rest, 10);
        if (*rest)
            number = roman_parse(argv[i]);
        if (!roman_format(number, numeral)) {
            fprintf(stderr, "roman: '%s' is not a number or numeral from 1 to %d\n", argv[i], ROMAN_MAX);
            return EXIT_FAILURE;
        }
        printf("%ld is %s\n", number, numeral);
    }
    return EXIT_SUCCESS;
}
