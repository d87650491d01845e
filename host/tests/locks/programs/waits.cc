// Makes one thread wait for another at the lock that argv[1] names, and prints the nanoseconds.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>

using namespace std::chrono;

namespace bank {
struct Ledger {
    long balance;
    std::mutex guard;
    std::shared_mutex index;
} ledger;
}

static std::atomic<int> turn;
static nanoseconds waited;
static bool is_shared;

static void await(int wanted) {
    while (turn < wanted) std::this_thread::sleep_for(200us);
}

static void work() {
    ++turn;
    std::this_thread::sleep_for(50ms);
}

[[gnu::noinline]] void holder() {
    if (is_shared) {
        std::unique_lock<std::shared_mutex> held(bank::ledger.index);
        return work();
    }
    std::lock_guard<std::mutex> held(bank::ledger.guard);
    work();
}

[[gnu::noinline]] void waiter() {
    auto start = steady_clock::now();
    if (is_shared) {
        std::shared_lock<std::shared_mutex> held(bank::ledger.index);
        waited += steady_clock::now() - start;
    } else {
        std::unique_lock<std::mutex> held(bank::ledger.guard); // waits
        waited += steady_clock::now() - start;
    }
}

int main(int, char **words) {
    is_shared = std::string(words[1]) == "rwlock";
    std::promise<void> over;
    std::thread expecting([&] { over.get_future().wait(); });
    std::mutex queue;
    std::condition_variable filled;
    std::thread idle([&] {
        std::unique_lock<std::mutex> held(queue);
        filled.wait_for(held, 150ms);
    });
    std::thread holding([] {
        for (int round = 0; round < 4; round++) holder(), await(2 * round + 2);
    });
    for (int round = 0; round < 4; round++) await(2 * round + 1), waiter(), ++turn;
    over.set_value();
    holding.join(), idle.join(), expecting.join();
    std::printf("waited %lld\n", (long long)waited.count());
}
