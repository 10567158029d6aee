// Functions that a program may define in std, and after them only ones without an ordinary global name.
#include <functional>
#include <stdexcept>

__attribute__((visibility("default"))) int exported(int number) { return number; }

struct Key { int number; };

template <> struct std::hash<Key> { size_t operator()(Key key) const; };

size_t std::hash<Key>::operator()(Key key) const { return key.number * 3; }

static int checked(int number)
{
    if (number < 0) throw std::range_error("negative");
    return number;
}

bool operator==(Key one, Key other) { return checked(one.number) == other.number; }
