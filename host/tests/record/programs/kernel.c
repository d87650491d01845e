// Linked at the kernel's addresses, to stand for a vmlinux.
struct { int pids; short files; } limits = {32768, 1024};

void _text(void) {}
