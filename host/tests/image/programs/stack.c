/* Saves what a sample would hold, from inside a signal handler under qsort: the registers, the
   stack and the maps. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

extern void *__libc_stack_end;

__attribute__((noinline)) static void handler(int signal) {
    ucontext_t context;
    getcontext(&context);
    greg_t *saved = context.uc_mcontext.gregs;
    FILE *state = fopen("state", "w"), *maps = fopen("/proc/self/maps", "r");
    greg_t in_perf_order[] = {saved[REG_RBP], saved[REG_RSP], saved[REG_RIP]};
    fwrite(in_perf_order, 1, sizeof in_perf_order, state);
    fwrite((char *)saved[REG_RSP], 1, (char *)__libc_stack_end - (char *)saved[REG_RSP], state);
    for (int byte; (byte = getc(maps)) != EOF;) putchar(byte);
    exit(0);
}

__attribute__((noinline)) static int compare(const void *left, const void *right) {
    return raise(SIGUSR1) + 1;
}

int main(void) {
    int numbers[] = {2, 1};
    signal(SIGUSR1, handler);
    qsort(numbers, 2, sizeof *numbers, compare);
    return 1;
}
