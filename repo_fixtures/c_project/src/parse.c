#include <string.h>

#include "roman.h"

static long value_of(char letter) {
    switch (letter) {
    case 'I': return 1;
    case 'V': return 5;
    case 'X': return 10;
    case 'L': return 50;
    case 'C': return 100;
    case 'D': return 500;
    case 'M': return 1000;
    default: return 0;
    }
}

long roman_parse(const char *numeral) {
    long total = 0;
    for (const char *letter = numeral; *letter; letter++) {
        long value = value_of(letter[0]);
        total += value < value_of(letter[1]) ? -value : value;
    }
    /* "IIII" and "IM" add up too, so write the total out again and compare. */
    char standard[ROMAN_SIZE];
    return roman_format(total, standard) && strcmp(standard, numeral) == 0 ? total : 0;
}
