/* Each function reaches its members in another way. main prints `STRUCT MEMBER LOADS STORES`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
enum { N = 50 };

struct payload { char name[24]; long weight; long spare; };
struct node { long unused; struct payload *payload; struct node *next; int key; };
struct particle { double x; int kind; int age; double y; char tag[16]; };
struct table { long size; struct slot { int hash; long value; long spare; } slots[N]; long limit; };
struct flags { unsigned ready : 1, level : 4, spare : 3, code : 9; };
struct __attribute__((packed)) wire { char version; int length; unsigned short kind : 3, urgent : 1; };
struct variant { int tag; union { long whole; double real; char letter; }; };
struct text { int length; short letters[]; };
typedef struct { long spare; long count; } counter;
struct stats { long spare; long calls; struct { int spare, peak; } depth; long by_kind[8]; } stats;
static __thread struct scratch { long spare; long used; } scratch;
struct blob { char bytes[4096]; };

APART long chase(struct node *node) {
    long sum = 0;
    for (; node; node = node->next) sum += node->payload->weight + node->key;
    return sum;
}

APART void step(struct particle *all, int count) {
    for (int i = 0; i < count; i++) {
        all[i].y = all[i].x * 2;
        all[i].age++;
    }
}

static inline struct slot *slot_at(struct table *table, unsigned index) { return &table->slots[index % N]; }
APART long probe(struct table *table, unsigned index) { return slot_at(table, index)->value; }

APART long hashes(struct table *table) {
    long sum = 0;
    for (int i = N; i > 0; i--) sum = sum * 3 + table->slots[i - 1].hash;
    return sum;
}

APART int level(struct flags *flags) { return flags->level; }
APART int is_ready(struct flags *flags) { return flags->ready ? 7 : 9; }
APART void set_code(struct flags *flags, unsigned code) { flags->code = code; }
APART int decode(struct wire *wire) { return wire->length + wire->urgent; }
APART double real(struct variant *variant) { return variant->real * 2; }
APART int letter(struct text *text, int index) { return text->letters[index]; }

APART counter *find_counter(void) {
    static counter the_one;
    return &the_one;
}
APART void count(void) { find_counter()->count++; }
APART void tick(int kind) {
    stats.calls++;
    stats.by_kind[kind & 7]++;
    stats.depth.peak = kind;
    scratch.used++;
}
APART long from_void(void **cell) {
    struct payload *payload = *cell;
    return payload->weight;
}
APART void copy(struct blob *to, struct blob *from) { *to = *from; }

static void truth(const char *member, int loads, int stores) { printf("%s %d %d\n", member, loads, stores); }

APART void work(struct node *list, struct particle *particles, struct table *table, void *zeros) {
    chase(list);
    step(particles, N);
    hashes(table);
    copy(zeros, (struct blob *)zeros + 1);
    for (int i = 0; i < N; i++) {
        probe(table, i);
        level(zeros), is_ready(zeros), set_code(zeros, 0), decode(zeros), real(zeros), letter(zeros, i);
        count();
        tick(i);
        from_void((void **)&list->payload);
    }
}

int main(void) {
    struct node *list = NULL;
    for (int i = 0; i < N; i++) list = memcpy(malloc(sizeof *list), &(struct node){0, calloc(1, 64), list, i}, sizeof *list);
    work(list, calloc(N, sizeof(struct particle)), calloc(1, sizeof(struct table)), calloc(2, 4096));
    truth("node payload", N, 0), truth("node next", N, 0), truth("node key", N, 0);
    truth("payload weight", 2 * N, 0);
    truth("particle x", N, 0), truth("particle y", 0, N), truth("particle age", N, N);
    truth("table slots", 2 * N, 0), truth("slot hash", N, 0), truth("slot value", N, 0);
    truth("flags level", N, 0), truth("flags ready", N, 0), truth("flags code", N, N);
    truth("wire length", N, 0), truth("wire urgent", N, 0);
    truth("variant real", N, 0), truth("text letters", N, 0), truth("counter count", N, N);
    truth("stats calls", N, N), truth("stats by_kind", N, N);
    truth("stats depth", 0, N), truth("stats depth.peak", 0, N), truth("scratch used", N, N);
}
