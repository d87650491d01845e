/* Prints the stack as the program itself finds it: the return addresses that lie in its own file,
   innermost first, as distances from its start. */
#include <execinfo.h>
#include <stdio.h>

#define OWN_FRAME __attribute__((noipa))

extern const char __executable_start, etext;
static volatile int calls;

OWN_FRAME void report(void) {
    void *frames[64];
    int count = backtrace(frames, 64);
    for (int i = 0; i < count; i++) {
        const char *address = (const char *)frames[i];
        if (address >= &__executable_start && address < &etext)
            printf("%lx ", (unsigned long)(address - &__executable_start));
    }
    puts("");
    calls++;
}

/* Keeps the call before it from being a tail call. */
#define STAY() (calls++)
