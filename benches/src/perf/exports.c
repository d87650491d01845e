/* A call of some 50 instructions at a time, through as many distinct stacks as its depth allows.
   Usage: exports CALLS DEPTH */
#include <stdlib.h>

static unsigned long state = 1, calls;
static volatile unsigned long sum;

#define EACH(with) with(parse) with(check) with(fold) with(lower) with(place) with(emit) with(link) with(trim)
#define DECLARE(name) static void name(int);
#define LIST(name) name,
EACH(DECLARE)
static void (*const passes[])(int) = {EACH(LIST)};

#define DEFINE(name)                                            \
    __attribute__((noipa)) static void name(int depth) {        \
        calls++;                                                \
        for (int i = 0; i < 6; i++)                             \
            sum += i;                                           \
        for (int i = 0; depth > 0 && i < 2; i++) {              \
            state = state * 6364136223846793005 + __COUNTER__ * 2 + 1; \
            passes[state >> 61](depth - 1);                     \
        }                                                       \
    }
EACH(DEFINE)

int main(int count, char **arguments) {
    unsigned long wanted = atol(arguments[1]);
    while (calls < wanted)
        parse(atoi(arguments[2]));
    return 0;
}
