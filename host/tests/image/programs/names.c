#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct registry {
    int count;
    struct registry *next;
    struct shard { long used; pthread_mutex_t lock; } shards[4];
    short grid[2][3];
    union { int whole; struct { short low, high; }; };
} registry;
static int twice = 2;
__thread int per_thread;

#define SHOW(name, value) \
    printf("%s %td %zu\n", name, (char *)&value - (char *)&registry, sizeof value)
#define PATH(value) SHOW(#value, value)

int main(void) {
    static long calls;
    PATH(registry);
    PATH(registry.shards[3].lock);
    PATH(registry.grid[1]);
    PATH(registry.grid[1][2]);
    PATH(registry.high);
    PATH(calls);
    SHOW("main::calls", calls);
    SHOW("names.c:twice", twice);
    return optind == 0;
}
