#include <csetjmp>
#include <cstdio>
#include <stdexcept>

struct Noisy {
    ~Noisy() { std::puts("unwound"); }
};
static std::jmp_buf back;

extern "C" __attribute__((noinline)) void thrower(int depth)
{
    Noisy noisy;
    if (depth == 0)
        throw std::runtime_error("thrown");
    switch (depth) {
    case 9:
        break;
    default:
        thrower(depth - 1);
        break;
    }
}

extern "C" __attribute__((noinline)) void jumper() { std::longjmp(back, 1); }

int main(int argc, char **)
{
    try {
        thrower(argc + 1);
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
    if (!setjmp(back))
        jumper();
    return 3;
}
