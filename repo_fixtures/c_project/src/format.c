#include <string.h>

#include "roman.h"

static const struct {
    long value;
    const char *letters;
} PARTS[] = {
    {1000, "M"}, {900, "CM"}, {500, "D"}, {400, "CD"},
    {100, "C"},  {90, "XC"},  {50, "L"},  {40, "XL"},
    {10, "X"},   {9, "IX"},   {5, "V"},   {4, "IV"},
    {1, "I"},
};

bool roman_format(long number, char numeral[static ROMAN_SIZE]) {
    if (number < 1 || number > ROMAN_MAX)
        return false;
    numeral[0] = '\0';
    for (int part = 0; number > 0; part++)
        for (; number >= PARTS[part].value; number -= PARTS[part].value)
            strcat(numeral, PARTS[part].letters);
    return true;
}
