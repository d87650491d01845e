#include <array>
#include <cstdio>
#include <mutex>

namespace app {
struct Counted { long uses; };
struct Shard { int size; std::mutex lock; };
struct Server : Counted {
    static int limit;
    std::array<Shard, 2> shards;
} server;
int Server::limit;
template <typename T> struct Cell { static T value; };
template <typename T> T Cell<T>::value;
void handle(int) {}
void handle(double) {}
}
namespace other { int limit; }
namespace { long hidden; }

#define SHOW(name, value) \
    printf("%s %td %zu\n", name, (char *)&value - (char *)&app::server, sizeof value)
#define PATH(value) SHOW(#value, value)

int main() {
    PATH(app::server.uses);
    PATH(app::server.shards[1].lock);
    PATH(app::Server::limit);
    PATH(app::Cell<short>::value);
    PATH(hidden);
}
