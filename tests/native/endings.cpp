// Libraries' own ways to die, and output that has nothing to do with them.
#include <cassert>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>

#define KEPT __attribute__((noinline, noipa))

namespace ledger {

// No word in this name tells what it is for.
KEPT void bye(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  abort();
}
KEPT void post(int account) { bye("account %d is closed\n", account); puts("posted"); }

KEPT void refund(int account) {
  char text[80];
  snprintf(text, sizeof text, "nothing to refund to %d", account);
  bye("%s\n", text);
}

// The words are put together at run time, so only the helper's name tells.
KEPT void report_fatal_error(const std::string& text) {
  fputs(text.c_str(), stderr);
  abort();
}
KEPT void balance(int cents) { report_fatal_error(std::to_string(cents) + "\n"); }

KEPT void audit(int year) {
  fprintf(stderr, "no books for %d\n", year);
  abort();
}

KEPT void close_year() {
  fputs("the year is closed already\n", stderr);
  exit(4);
}

KEPT void abort_transfer() { abort(); }

KEPT void transfer() {
  fputs("starting a transfer\n", stderr);
  abort_transfer();
  puts("done");
}

// The compiler moves the call into a cold part of its own.
KEPT int interest(int rate) {
  if (__builtin_expect(rate < 0, 0)) abort();  // in the cold part
  return rate * 2;
}

struct Overdrawn : std::range_error {
  using std::range_error::range_error;
};

// Its text cannot be known without running it.
struct Frozen : std::runtime_error {
  Frozen() : std::runtime_error("not what it says") {}
  const char* what() const noexcept override { return "frozen"; }
};

KEPT void withdraw(int cents) { throw Overdrawn("short by " + std::to_string(cents)); }

// This is how libzmq's assertions end.
KEPT void stop(const char*) { abort(); }
KEPT void reconcile() {
  fprintf(stderr, "Assertion failed: %s (%s:%d)\n", "balanced", "src/books.cpp", 88);
  fflush(stderr);
  stop("balanced");
}

}  // namespace ledger

extern "C" {
int unfamiliar_helper() { ledger::post(17); return 1; }
int formatted_first() { ledger::refund(5); return 1; }
int named_helper() { ledger::balance(1234); return 1; }
int own_words() { ledger::audit(1999); return 1; }
int words_and_exit() { ledger::close_year(); return 1; }
int silent() { ledger::transfer(); return 1; }
int asserts(int rows) { assert(rows > 0); return 1; }
int library_assertion() { ledger::reconcile(); return 1; }
int throws() {
  try { ledger::withdraw(1); } catch (...) {}
  ledger::withdraw(250);
  return 1;
}
int throws_in_thread() { std::thread(ledger::withdraw, 30).join(); return 1; }
int rethrows() { std::rethrow_exception(std::make_exception_ptr(std::logic_error("posted twice"))); }
int throws_own_what() { throw ledger::Frozen(); }
int prints(int row) { return printf("row %d\n", row); }
int streams(int row) {
  std::ios::sync_with_stdio(false);
  std::cout << "streamed " << row << '\n';
  return 1;
}
int cold(int rate) { return 1 + ledger::interest(rate); }
}
