// Loads a library twice, at two addresses, from a thread that blocks every signal. With a second
// argument, it first waits for a line.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static void *use(void *path) {
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(path, RTLD_NOW);
        ((void (*)(int))dlsym(library, "touch"))(25);
        char *page = (char *)((size_t)dlsym(library, "shared") & ~(size_t)4095);
        dlclose(library);
        // What now lies where the variables were is not theirs.
        memset(mmap(page, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), 1, 4096);
    }
    return 0;
}

int main(int count, char **words) {
    if (count > 2) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    pthread_t thread;
    pthread_create(&thread, 0, use, words[1]);
    pthread_join(thread, 0);
}
