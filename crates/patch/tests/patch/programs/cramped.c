/* Line 7 is a single byte, between a store and a jump's target. */
int sink;
int main(int count, char **words)
{
    if (count == 1) {
        sink = 1;
        __asm__ volatile("nop");
    }
    return sink - 1;
}
