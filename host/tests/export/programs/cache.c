/* A hash table whose lookups touch a few members of a large entry. */
#include <stdio.h>
#include <stdlib.h>

struct entry {
    unsigned long key;
    char label[40];
    unsigned long created;
    unsigned long expires;
    struct entry *next;
    unsigned hits;
    char is_pinned;
    unsigned long value;
    char origin[32];
    unsigned long last_used;
};

static struct entry *buckets[64];
static unsigned long now;

static unsigned long hash(unsigned long key) {
    key ^= key >> 7;
    return key * 2654435761 >> 11;
}

static struct entry *find(unsigned long key) {
    struct entry *entry = buckets[hash(key) % 64];
    while (entry && entry->key != key)
        entry = entry->next;
    if (entry) {
        entry->hits++;
        entry->last_used = now;
    }
    return entry;
}

static unsigned long compute(unsigned long n) {
    return n < 2 ? n : compute(n - 1) + compute(n - 2);
}

static struct entry *insert(unsigned long key) {
    struct entry *entry = calloc(1, sizeof *entry), **bucket = &buckets[hash(key) % 64];
    entry->key = key;
    entry->created = now;
    entry->value = compute(key % 8);
    snprintf(entry->label, sizeof entry->label, "item %lu", key);
    entry->next = *bucket;
    return *bucket = entry;
}

static unsigned long serve(unsigned long key) {
    struct entry *entry = find(key);
    return (entry ? entry : insert(key))->value;
}

int main(void) {
    unsigned long sum = 0;
    for (now = 0; now < 5000; now++)
        sum += serve(hash(now) % 400);
    printf("%lu\n", sum);
    return 0;
}
