#include <atomic>

std::atomic<int> calls;

namespace shop {
struct Till {
    static volatile int opened;
    volatile long coins[4];
    __attribute__((noinline)) void pay(int kind);
};
volatile int Till::opened;
Till till;
volatile int total;

void Till::pay(int kind) {
    coins[kind] = kind; // @pay
}
}

namespace bank {
volatile int total;
}

int main() {
    calls++; // @calls
    for (int i = 0; i < 12; i++) shop::Till::opened = i; // @opened
    for (int i = 0; i < 20; i++) shop::till.pay(i % 4);
    return shop::total + bank::total; // @total
}
