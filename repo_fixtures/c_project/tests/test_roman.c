#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "roman.h"

int main(void) {
    char numeral[ROMAN_SIZE];

    assert(roman_format(1994, numeral) && strcmp(numeral, "MCMXCIV") == 0);
    assert(!roman_format(0, numeral) && !roman_format(ROMAN_MAX + 1, numeral));
    assert(!roman_parse("") && !roman_parse("IIII") && !roman_parse("IM") && !roman_parse("X1"));

    for (long number = 1; number <= ROMAN_MAX; number++)
        assert(roman_format(number, numeral) && roman_parse(numeral) == number);
    printf("%d numerals read back\n", ROMAN_MAX);
}
