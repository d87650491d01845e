/* Generates three functions at one address, runs each, and describes them in a jitdump. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct load {
	uint32_t kind, size;
	uint64_t time, task, address, again, length, index;
	char name[6];
	uint8_t code[32];
};

int main(void)
{
	char path[32];
	snprintf(path, sizeof path, "jit-%d.dump", getpid());
	int dump = open(path, O_CREAT | O_RDWR, 0644);
	uint32_t header[10] = { 0x4a695444, 1, sizeof header, 62, 0, getpid() };
	if (write(dump, header, sizeof header) < 0)
		return 1;
	mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
	uint8_t *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	FILE *out = fdopen(dump, "w");

	/* Function n is 5n nops and a return, and runs 10 times. Only one follows a system call. */
	for (int n = 1; n <= 3; n++) {
		struct load load = { 0, sizeof load, 0, 0, (uint64_t)page, (uint64_t)page, 32, n, "jit_0" };
		load.name[4] += n;
		memset(load.code, 0x90, 5 * n);
		load.code[5 * n] = 0xc3;
		memcpy(page, load.code, sizeof load.code);
		struct timespec now;
		clock_gettime(CLOCK_MONOTONIC, &now);
		load.time = now.tv_sec * 1000000000ull + now.tv_nsec;
		fwrite(&load, sizeof load, 1, out);
		if (n == 2)
			fflush(out);
		for (int i = 0; i < 10; i++)
			((void (*)(void))page)();
	}
	return 0;
}
