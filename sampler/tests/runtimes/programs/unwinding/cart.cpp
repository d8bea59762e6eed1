// Calls templates, a virtual method and a lambda, between two breakpoints.
#include <functional>
#include <vector>

#define KEPT __attribute__((noipa))

namespace shop {
struct Priced {
    virtual int price(int count) const = 0;
};

template <typename T> struct Cart : Priced {
    std::vector<T> items;
    KEPT int price(int count) const override { return count * static_cast<int>(items.size()); }
    KEPT void operator<<(T item) { items.push_back(item); }
};

KEPT int checkout(const std::function<int()> &total) { return total() + 1; }
} // namespace shop

int main() {
    shop::Cart<long> cart;
    const shop::Priced *volatile priced = &cart;
    __asm__ volatile("int3");
    cart << 7;
    int total = shop::checkout([&] { return priced->price(2) + 1; });
    __asm__ volatile("int3");
    return total;
}
