// Each function reaches its members in another way. main prints `STRUCT MEMBER LOADS STORES`.
#include <cstdio>
#include <list>
#include <map>
#include <memory>
#include <vector>

#define APART __attribute__((noipa))
constexpr int N = 50;

namespace app {
struct Named { long spare; long id; };
struct Sized { long spare; long size; };
class Shape : public Named, public Sized {
public:
    long area = 0;
    long spare_too = 0;
    APART void grow() { area = id + size; }
};
template <typename T> struct Cell { long spare; T value; };
struct Order { long spare; double price; int amount; char note[20]; };
struct Account { long spare; long balance; };
struct Session { long spare; long expiry; };
struct Job { long spare; long cost; };
struct Route { long spare; long hops; };
struct Bank { long spare; std::unique_ptr<Account> account; std::shared_ptr<Session> session; };
}
using namespace app;

APART int unwrap(const Cell<int> &cell) { return cell.value; }
APART double total(const std::vector<Order> &orders) {
    double sum = 0;
    for (const auto &order : orders) sum += order.price;
    return sum;
}
APART void restock(std::vector<Order> &orders, size_t index) { orders[index].amount = 1; }
APART long peek(Bank &bank) { return bank.account->balance + bank.session->expiry; }
APART long cost(std::list<Job> &jobs) {
    long sum = 0;
    for (auto &job : jobs) sum += job.cost;
    return sum;
}
APART long hops(std::map<int, Route> &routes) {
    long sum = 0;
    for (auto &entry : routes) sum += entry.second.hops;
    return sum;
}

static void truth(const char *member, int loads, int stores) { printf("%s %d %d\n", member, loads, stores); }

extern "C" APART void work(Shape &shape, Cell<int> &cell, std::vector<Order> &orders, Bank &bank, std::list<Job> &jobs, std::map<int, Route> &routes) {
    total(orders), cost(jobs), hops(routes);
    for (int i = 0; i < N; i++) shape.grow(), unwrap(cell), restock(orders, i), peek(bank);
}

int main() {
    Shape shape{};
    Cell<int> cell{};
    std::vector<Order> orders(N);
    Bank bank{0, std::make_unique<Account>(), std::make_shared<Session>()};
    std::list<Job> jobs(N);
    std::map<int, Route> routes;
    for (int i = 0; i < N; i++) routes[i];
    work(shape, cell, orders, bank, jobs, routes);
    truth("Shape id", N, 0), truth("Shape size", N, 0), truth("Shape area", 0, N), truth("Cell<int> value", N, 0);
    truth("Order price", N, 0), truth("Order amount", 0, N), truth("Job cost", N, 0), truth("Route hops", N, 0);
    truth("Bank account", N, 0), truth("Bank session", N, 0), truth("Account balance", N, 0), truth("Session expiry", N, 0);
}
