/* It crashes on line 7, in a load that moves to a detour with the jump after it. */
int sink, *volatile nowhere;
int main(int count, char **words)
{
    if (count > 5)
        goto joined;
    __asm__ volatile("mov (%0), %%eax" : : "a"(nowhere));
    __asm__ goto("jz %l0" : : : : out);
joined:
    sink = 5;
out:
    return sink;
}
