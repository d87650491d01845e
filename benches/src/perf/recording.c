// Workloads that time themselves, so that a recorder's start and end stay out of the figure.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

volatile long counter;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    if (count < 3) return printf("%p\n", (void *)&counter) < 0;
    long rounds = atol(words[2]);
    double start = now();
    if (!strcmp(words[1], "compute")) {
        for (unsigned long state = 1; rounds--; state *= state + 3)
            __asm__ volatile("" : "+r"(state));
    } else if (!strcmp(words[1], "calls")) {
        while (rounds--) getppid();
    } else {
        while (rounds--) counter = rounds;
    }
    printf("%f\n", now() - start);
}
