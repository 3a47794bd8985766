#ifndef ROMAN_H
#define ROMAN_H

#include <stdbool.h>

#define ROMAN_MAX 3999
#define ROMAN_SIZE sizeof "MMMDCCCLXXXVIII"

/* Writes the numeral for a number from 1 to ROMAN_MAX. Returns false for any other number. */
bool roman_format(long number, char numeral[static ROMAN_SIZE]);

/* The value of a numeral in its standard form, or 0 for any other text. */
long roman_parse(const char *numeral);

#endif
