// Makes one thread wait for another in the way that argv[1] names, and prints the nanoseconds.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))
enum { ROUNDS = 4, HOLD_US = 50000 };

struct {
    long size;
    struct { long hits; pthread_mutex_t lock; } shards[8];
} registry;
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
pthread_mutex_t left, right, queue_lock;
pthread_cond_t queue_filled;

static pthread_mutex_t *mutex;
static int is_rwlock, is_over;
// Odd while the holder has the lock. In shared memory, for a waiter in another process.
static atomic_int *turn;
static long waited;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

APART static void await(int wanted) {
    while (*turn < wanted) usleep(200);
}

// Optimised, this jumps to the unlocking code, and is not on the stack.
APART void holder(void) {
    pthread_mutex_lock(mutex);
    ++*turn;
    usleep(HOLD_US);
    pthread_mutex_unlock(mutex); // releases
}

APART void waiter(void) {
    long start = now();
    pthread_mutex_lock(mutex); // waits
    waited += now() - start;
    pthread_mutex_unlock(mutex);
}

APART void rw_holder(int round) {
    if (round == 0) pthread_rwlock_rdlock(&table_lock); else pthread_rwlock_wrlock(&table_lock);
    ++*turn;
    usleep(HOLD_US);
    pthread_rwlock_unlock(&table_lock);
}

// A writer after a reader, a reader after a writer, and a writer after a writer.
APART void rw_waiter(int round) {
    long start = now();
    if (round == 1) pthread_rwlock_rdlock(&table_lock); else pthread_rwlock_wrlock(&table_lock);
    waited += now() - start;
    pthread_rwlock_unlock(&table_lock);
}

static void *hold_rounds(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        await(2 * round);
        if (is_rwlock) rw_holder(round); else holder();
    }
    return unused;
}

static void *wait_rounds(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        await(2 * round + 1);
        if (is_rwlock) rw_waiter(round); else waiter();
        ++*turn;
    }
    return unused;
}

static void *idler(void *unused) {
    pthread_mutex_lock(&queue_lock);
    while (!is_over) pthread_cond_wait(&queue_filled, &queue_lock);
    pthread_mutex_unlock(&queue_lock);
    return unused;
}

APART void take_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    ++*turn;
    await(2);
    pthread_mutex_lock(second);
    abort();
}

static void *left_first(void *unused) { take_both(&left, &right); return unused; }
static void *right_first(void *unused) { take_both(&right, &left); return unused; }

// With "deadlock", it says when both threads are stuck, and exits when its input ends.
static int deadlock(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], 0, left_first, 0);
    pthread_create(&threads[1], 0, right_first, 0);
    while (*(volatile int *)&left != 2 || *(volatile int *)&right != 2) usleep(1000);
    usleep(200000);
    puts("stuck");
    fflush(stdout);
    getchar();
    return 0;
}

int main(int count, char **words) {
    const char *how = count > 1 ? words[1] : "";
    void *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int is_shared = !strcmp(how, "shared");
    turn = shared;
    pthread_t idle, holding, waiting;
    pthread_create(&idle, 0, idler, 0);
    if (!strcmp(how, "deadlock")) return deadlock();

    is_rwlock = !strcmp(how, "rwlock");
    mutex = !strcmp(how, "heap") ? malloc(sizeof *mutex) : &registry.shards[3].lock;
    if (is_shared) mutex = (pthread_mutex_t *)shared + 1;
    pthread_mutexattr_t settings;
    pthread_mutexattr_init(&settings);
    if (is_shared) pthread_mutexattr_setpshared(&settings, PTHREAD_PROCESS_SHARED);
    if (!strcmp(how, "inherit")) pthread_mutexattr_setprotocol(&settings, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(mutex, &settings);

    if (!is_shared) pthread_create(&holding, 0, hold_rounds, 0);
    else if (fork() == 0) _exit(hold_rounds(0) != 0);
    pthread_create(&waiting, 0, wait_rounds, 0);
    pthread_join(waiting, 0);
    if (is_shared) wait(0); else pthread_join(holding, 0);

    pthread_mutex_lock(&queue_lock);
    is_over = 1;
    pthread_mutex_unlock(&queue_lock);
    pthread_cond_signal(&queue_filled);
    pthread_join(idle, 0);
    printf("waited %ld\n", waited);
}
