/* Two threads each write a member of their own, and both read a third, all in one cache line. */
struct counters {
    long produced;
    long limit;
    long consumed;
    char name[100];
    long rarely;
} counters __attribute__((aligned(64)));

void produce(struct counters *all, long count) { all->produced = count; }
void consume(struct counters *all, long count) { all->consumed = count; }
long produced(struct counters *all) { return all->produced; }
long limit(struct counters *all) { return all->limit; }
long rarely(struct counters *all) { return all->rarely; }
long untyped(long address) { return *(long *)address; }
int main(void) {}
