#include <stdio.h>
#include <stdlib.h>

volatile int sink;

static inline __attribute__((always_inline)) void inner(int value) {
    sink = value; /* the store */
}

static inline __attribute__((always_inline)) void middle(int value) {
    inner(value); /* calls inner */
}

__attribute__((noinline)) void __work(int value) {
    middle(value); /* calls middle */
}
void a_weak_and_long_name(int) __attribute__((weak, alias("__work")));
void wk(int) __attribute__((alias("__work")));
void work(int) __attribute__((alias("__work")));

int main(int count, char **words) {
    work(atoi(words[0]) + count);
    return puts(getenv("HOME")) < 0;
}
