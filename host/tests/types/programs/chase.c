/* Misses the cache on three members, 6 : 3 : 1. The members beside them are never touched. */
#include <stdlib.h>

enum { COUNT = 1 << 18 };
struct item {
    long before, first, after, pad_a[5];
    long second, never, pad_b[6];
    long third, pad_c[7];
};

#define PICK (&items[(state = state * 1664525 + 1013904223 + sum) >> 14])
int main(int count, char **words) {
    volatile struct item *items = malloc(COUNT * sizeof *items);
    __builtin_memset((void *)items, count - 1, COUNT * sizeof *items);
    unsigned state = 1, sum = 0;
    for (int round = 0; round < 300000; round++) {
        for (int i = 0; i < 6 * count; i++) sum += PICK->first;
        for (int i = 0; i < 3 * count; i++) sum += PICK->second;
        sum += PICK->third;
        if (sum) items->never++;
    }
    return sum;
}
