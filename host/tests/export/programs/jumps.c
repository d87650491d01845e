/* Tail calls, PLT stubs, longjmp, signals, threads and fork. */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "report.h"

OWN_FRAME void tail_end(void) { report(); STAY(); }
OWN_FRAME void tail_middle(void) { tail_end(); }
void (*volatile tail_pointer)(void) = tail_middle;
OWN_FRAME void tail_start(void) { tail_pointer(); }

OWN_FRAME int compare(const void *a, const void *b) { report(); return *(int *)a - *(int *)b; }
OWN_FRAME void sort(int *numbers) { qsort(numbers, 2, sizeof *numbers, compare); }

/* Of five frames of one function, the jump is for the second. */
static jmp_buf place;
OWN_FRAME void descend(int depth) {
    if (depth == 1 && setjmp(place)) {
        report();
    } else if (depth < 4) {
        descend(depth + 1);
    } else {
        report();
        longjmp(place, 1);
    }
    STAY();
}

static sigjmp_buf rescue;
OWN_FRAME void inner_handler(int number) { report(); STAY(); }
OWN_FRAME void outer_handler(int number) { raise(SIGUSR2); report(); STAY(); }
OWN_FRAME void fault_handler(int number) { report(); siglongjmp(rescue, 1); }
OWN_FRAME void signalled(void) { raise(SIGUSR1); report(); STAY(); }
OWN_FRAME void fault(volatile int *nowhere) { STAY(); *nowhere = 1; STAY(); }
OWN_FRAME void rescued(void) {
    if (!sigsetjmp(rescue, 1))
        fault(0);
    report();
    STAY();
}

/* Two threads take turns, each from another depth. */
static volatile int turn;
OWN_FRAME void play(int me, int depth) {
    if (depth > 0) {
        play(me, depth - 1);
    } else {
        while (turn % 2 != me)
            sched_yield();
        report();
        turn++;
    }
    STAY();
}
OWN_FRAME void *partner(void *unused) { play(1, 3); play(1, 1); STAY(); return 0; }

/* The child never returns to the callers that it has from its parent. */
OWN_FRAME void forking(void) {
    fflush(stdout);
    if (fork() == 0) {
        report();
        exit(0);
    }
    wait(0);
    STAY();
}

int main(void) {
    int numbers[] = {2, 1};
    pthread_t thread;
    signal(SIGUSR1, outer_handler);
    signal(SIGUSR2, inner_handler);
    signal(SIGSEGV, fault_handler);
    tail_start();
    sort(numbers);
    descend(0);
    signalled();
    rescued();
#ifndef UNTIMED
    forking();
#endif
    pthread_create(&thread, 0, partner, 0);
    play(0, 0);
    play(0, 2);
    pthread_join(thread, 0);
    report();
    return 0;
}
