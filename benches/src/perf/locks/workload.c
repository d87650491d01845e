// Does the work that argv[1] names, and prints the seconds that it took.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t shared;
static volatile unsigned long sink;

static void compute(int steps) {
    unsigned long value = sink;
    while (steps--) value = value * 6364136223846793005 + (value >> 7);
    sink = value;
}

static void *uncontended(void *unused) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    for (int round = 0; round < 600000; round++) {
        pthread_mutex_lock(&own);
        compute(400);
        pthread_mutex_unlock(&own);
    }
    return unused;
}

static void *contended(void *unused) {
    for (int round = 0; round < 200000; round++) {
        pthread_mutex_lock(&shared);
        compute(100);
        pthread_mutex_unlock(&shared);
        compute(100);
    }
    return unused;
}

static void *calls(void *unused) {
    for (int round = 0; round < 1000000; round++) syscall(SYS_getppid);
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    const char *name = count > 1 ? words[1] : "";
    int is_contended = !strcmp(name, "contended"), wanted = is_contended ? 4 : 1;
    void *(*work)(void *) = is_contended ? contended : !strcmp(name, "calls") ? calls : uncontended;
    pthread_t threads[4];
    double start = now();
    for (int index = 0; index < wanted; index++) pthread_create(&threads[index], 0, work, 0);
    for (int index = 0; index < wanted; index++) pthread_join(threads[index], 0);
    printf("%f\n", now() - start);
}
