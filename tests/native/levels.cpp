// Faults whose frames an optimiser inlines, renames or removes.
#include <cstring>
#include <thread>

static int *volatile nowhere;

namespace mesh {
__attribute__((noinline)) int corner(int *at) { return *at; }
__attribute__((noinline)) size_t width(const char *label) { return strlen(label); }
__attribute__((noinline)) static size_t margin(const char *label) { return width(label + 1); }
static int edge(int *at) { return *at + 1; }
namespace {
struct Face {
    int area(int *at) { return *at + 2; }
};
template <class T> T weigh(int *at) { return *at + 3; }
}  // namespace
}  // namespace mesh

extern "C" {
int tail_call() { return mesh::corner(nowhere); }
size_t tail_calls_into_libc() { return mesh::margin(reinterpret_cast<char *>(nowhere)) + 1; }
int other_caller() { return mesh::corner(nowhere) * 2; }
int static_function() { return mesh::edge(nowhere); }
int hidden_method() { return mesh::Face().area(nowhere); }
long hidden_template() { return mesh::weigh<long>(nowhere); }
void lambdas(int which) {
    auto first = [] { *nowhere = 1; };
    auto second = [] { *nowhere = 2; };
    (which ? std::thread(second) : std::thread(first)).join();
}
int inside_a_lambda() {
    int (*volatile callback)() = [] { return mesh::Face().area(nowhere) * 3; };
    return callback() + 1;
}
int two_lines(int which) {
    if (which) return nowhere[1] + 1;  // the first line
    nowhere[2] = 7;                    // the second line
    return 0;
}
int null_callback() { return reinterpret_cast<int (*)()>(nowhere)() + 1; }
}
