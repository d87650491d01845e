/* Per-CPU data as Linux reaches it: through %gs, or by adding this processor's offset. */
struct cache_cpu { void **free_list; unsigned long sequence; };
struct cache { struct cache_cpu *per_cpu; unsigned long flags; unsigned size; };
unsigned long this_cpu_off;
struct queue { long spare; long length; } queue;

asm(".text; .globl _text; _text: ret");

__attribute__((noipa)) unsigned long allocate(struct cache *cache) {
    unsigned long sequence, cpu = (unsigned long)cache->per_cpu;
    asm volatile("mov %%gs:%1, %0" : "=r"(sequence) : "m"(cache->per_cpu->sequence));
    asm volatile("add %%gs:%1, %0" : "+r"(cpu) : "m"(this_cpu_off));
    asm volatile("incq %%gs:%0" : "+m"(queue.length));
    return sequence + cache->size + (unsigned long)((struct cache_cpu *)cpu)->free_list;
}
