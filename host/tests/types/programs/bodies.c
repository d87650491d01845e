/* Each step uses four members of each body, and they lie in four cache lines. */
#include <stdio.h>
#include <stdlib.h>

struct body {
    double position;
    char name[56];
    double speed;
    double history[7];
    double mass;
    char owner[56];
    long steps;
    long links[7];
};

enum { COUNT = 1 << 19 };

__attribute__((noinline)) void step(struct body *body) {
    body->position += body->speed * body->mass;
    body->steps++;
}

int main(void) {
    struct body *bodies = aligned_alloc(64, COUNT * sizeof *bodies);
    for (int i = 0; i < COUNT; i++) bodies[i] = (struct body){.speed = 1, .mass = 2};
    unsigned pick = 0;
    for (int i = 0; i < 40 * COUNT; i++) step(&bodies[(pick = pick * 1664525 + 1013904223) >> 13]);
    printf("%g\n", bodies->position);
}
