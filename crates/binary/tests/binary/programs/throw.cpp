#include <stdexcept>
#include <vector>

namespace shop {
__attribute__((noinline)) int price(const std::vector<int> &prices, int item)
{
    return prices.at(item); /* at */
}
}

int main(int argc, char **argv)
{
    std::vector<int> prices(argc);
    try {
        return shop::price(prices, *argv[1]);
    } catch (const std::bad_alloc &) {
        return 1;
    }
}
