CFLAGS := -std=c11 -O2 -Wall -Wextra -Werror -Isrc
LIBRARY := build/src/format.o build/src/parse.o

.PHONY: all test

all: build/roman build/test_roman

test: all
	build/test_roman
	build/roman 1994 MMXXIV

build/roman: build/src/main.o $(LIBRARY)
	$(CC) -o $@ $^

build/test_roman: build/tests/test_roman.o $(LIBRARY)
	$(CC) -o $@ $^

# -MMD notes the headers that each file includes, for the last line to read on the next build.
build/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -MMD -MP -o $@ -c $<

-include $(wildcard build/*/*.d)
