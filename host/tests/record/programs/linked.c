// Uses library.c's variable directly, which makes the linker copy it into the program.
extern volatile long copied;
void touch(int times);

int main(void) {
    touch(20);
    for (int i = 0; i < 6; i++) copied = i; // @direct
}
