// Threads that wait for each other, or for nothing.
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <mutex>
#include <thread>

#define KEPT __attribute__((noinline, noipa))

namespace depot {

std::mutex stock, orders;
std::timed_mutex door;
pthread_barrier_t both;

KEPT void restock() {
  std::lock_guard<std::mutex> first(stock);
  pthread_barrier_wait(&both);
  std::lock_guard<std::mutex> second(orders);
}

KEPT void ship() {
  std::lock_guard<std::mutex> first(orders);
  pthread_barrier_wait(&both);
  std::lock_guard<std::mutex> second(stock);
}

KEPT void count_stock() { std::lock_guard<std::mutex> held(stock); }

KEPT void idle() { while (true) pause(); }

}  // namespace depot

extern "C" {
void crossed() {
  pthread_barrier_init(&depot::both, nullptr, 2);
  std::thread(depot::ship).detach();
  depot::restock();
}
void joins_while_holding() {
  std::lock_guard<std::mutex> held(depot::stock);
  std::thread(depot::count_stock).join();
}
void calls_back_while_holding(void (*callback)()) {
  std::lock_guard<std::mutex> held(depot::stock);
  callback();
}
void counts_stock() { depot::count_stock(); }
void left_locked() {
  std::thread([] { depot::stock.lock(); }).join();
  depot::count_stock();
}
void waits_with_a_limit() {
  depot::door.lock();
  (void)depot::door.try_lock_for(std::chrono::hours(1));
}
void joins_a_pool() {
  for (int i = 0; i < 20; ++i) std::thread(depot::idle).detach();
  std::thread([] { sleep(3600); }).join();
}
void spins() { for (volatile bool on = true; on;) {} }
}
