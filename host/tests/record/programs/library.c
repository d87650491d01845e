volatile long shared = 5, copied = 7;
static volatile long inner;

__attribute__((constructor)) static void on_load(void) {
    inner = 1; // @on_load
}

void touch(int times) {
    for (int i = 0; i < times; i++) shared = i; // @shared
    for (int i = 0; i < times; i++) copied = i; // @copied
    for (int i = 0; i < times; i++) inner = i; // @inner
}
