/* life SCENE: does one of the things that make tracing hard, and exits with 0 if all went as it
   does untraced. The tests count the calls to `mark`. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static char *self;
static volatile long marks, signals, guarded;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sigjmp_buf escape;

KEEP void mark(void) { __atomic_add_fetch(&marks, 1, __ATOMIC_RELAXED); }
KEEP void repeat(int count) { while (count--) mark(); }
KEEP void spin(long count) { for (volatile long i = 0; i < count; i++); }

static void reap(pid_t child)
{
	int status;
	assert(waitpid(child, &status, 0) == child && status == 0);
}

static void *work(void *unused)
{
	for (int i = 0; i < 250; i++) {
		pthread_mutex_lock(&lock);
		guarded++;
		mark();
		pthread_mutex_unlock(&lock);
	}
	/* Nobody gets past this unless all get turns. */
	while (guarded < 1000)
		__builtin_ia32_pause();
	return 0;
}

static void threads(void)
{
	pthread_t all[4];
	for (int i = 0; i < 4; i++)
		pthread_create(&all[i], 0, work, 0);
	for (int i = 0; i < 4; i++)
		pthread_join(all[i], 0);
	assert(guarded == 1000 && marks == 1000);
}

static void count(int signal) { signals++, mark(); }
static void tick(int signal) { signals++; }
static void bail_out(int signal) { mark(), siglongjmp(escape, 1); }
static int ends[2];
static void feed(int signal) { mark(), write(ends[1], "x", 1); }

static void handlers(void)
{
	signal(SIGUSR1, count), signal(SIGTRAP, count), signal(SIGSEGV, bail_out), signal(SIGFPE, bail_out);
	raise(SIGUSR1);
	assert(signals == 1);
	__asm__ volatile("int3");
	raise(SIGTRAP);
	assert(signals == 3);
	if (!sigsetjmp(escape, 1))
		*(volatile char *)"read-only" = 0, abort();
	if (!sigsetjmp(escape, 1))
		guarded = signals / guarded, abort();

	/* A call that is restarted after a handler, and one after an ignored signal. */
	pipe(ends), signal(SIGALRM, feed), ualarm(20000, 0);
	assert(read(ends[0], &(char){0}, 1) == 1);
	signal(SIGALRM, SIG_IGN), ualarm(5000, 0);
	assert(usleep(30000) == 0);

	sigset_t all, none, now;
	sigfillset(&all), sigemptyset(&none), sigprocmask(SIG_SETMASK, &all, 0);
	raise(SIGTRAP), raise(SIGUSR1), sigprocmask(SIG_SETMASK, 0, &now);
	assert(signals == 3 && sigismember(&now, SIGTRAP));
	sigsuspend(&none), sigprocmask(SIG_SETMASK, &none, 0), sigprocmask(SIG_SETMASK, &all, 0);
	assert(signals == 5);
	raise(SIGUSR1);
	assert(epoll_pwait(epoll_create(1), &(struct epoll_event){0}, 1, 5000, &none) == -1 && signals == 6);

	sigprocmask(SIG_SETMASK, &none, 0), signal(SIGALRM, tick), ualarm(1000, 20000);
	while (signals < 9);
	ualarm(0, 0);
}

static void *replace(void *unused) { execl(self, self, "ten", NULL), abort(); }

static void children(void)
{
	pid_t child;
	pthread_t thread;
	if (!(child = fork()))
		repeat(100), _exit(0);
	reap(child);
	posix_spawn(&child, self, 0, 0, (char *[]){ self, "ten", 0 }, environ);
	reap(child);
	if (!(child = fork()))
		raise(SIGSTOP), mark(), _exit(0);
	int status;
	assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	kill(child, SIGCONT), reap(child);
	if (!(child = fork()))
		for (;;)
			spin(1), getppid();
	usleep(2000), kill(child, SIGKILL), waitpid(child, 0, 0);
	pthread_create(&thread, 0, replace, 0);
	pause();
}

/* The second library takes the addresses of the first. */
static void libraries(void)
{
	for (int i = 0; i < 2; i++) {
		void *library = dlopen(i ? "./second.so" : "./first.so", RTLD_NOW);
		((void (*)(void (*)(void)))dlsym(library, "plugged"))(mark);
		dlclose(library);
	}
	clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
}

static KEEP long descend(int depth)
{
	volatile char room[4000] = { depth };
	return depth ? descend(depth - 1) + room[0] : 0;
}

static void memory(void)
{
	unsigned char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int i = 0; i < 6; i++) {
		memcpy(code, (char[]){ 0xb8, i, 0, 0, 0, 0xc3 }, 6);
		if (i >= 3)
			mprotect(code, 4096, PROT_EXEC);
		assert(((int (*)(void))code)() == i);
		if (i >= 3)
			mprotect(code, 4096, PROT_READ | PROT_WRITE);
	}
	volatile int *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = fork();
	for (int i = !child; i < 6; i += 2) {
		while (*shared != i);
		*shared = i + 1;
	}
	if (!child)
		_exit(0);
	reap(child);
	assert(descend(100) == 5050);
}

KEEP void outer(void) { mark(), spin(100000000), mark(), getppid(), spin(100000), mark(); }

/* A billion instructions, nearly all outside `outer`. */
static void sparse(void)
{
	for (int i = 0; i < 2; i++)
		spin(1000), outer();
}

static void fence(long *value) { __asm__ volatile("lfence" : "+m"(*value)); }

static void *churn(void *unused)
{
	long sum = 0, rounds = 0;
	for (; access("stop", F_OK); rounds++)
		for (int i = 0; i < 1000; i++)
			mark(), sum += i, fence(&sum);
	assert(sum == rounds * 499500);
	return 0;
}

/* Works until there is a file named stop. */
static void endless(void)
{
	pthread_t thread;
	pthread_create(&thread, 0, churn, 0);
	printf("%d\n", getpid()), fflush(stdout);
	churn(0), pthread_join(thread, 0);
	puts("finished");
}

/* `repeat` is called in two threads, while the first waits for them. */
static void *twice(void *unused) { return repeat(2000), repeat(2000), NULL; }

static void workers(void)
{
	pthread_t first, second;
	pthread_create(&first, 0, twice, 0), pthread_create(&second, 0, twice, 0);
	pthread_join(first, 0), pthread_join(second, 0);
	assert(marks == 8000);
}

static void ten(void) { repeat(10); }

int main(int count, char **words)
{
	self = words[0];
#define SCENE(name) if (!strcmp(words[1], #name)) return name(), 0;
	SCENE(threads) SCENE(handlers) SCENE(children) SCENE(libraries) SCENE(memory) SCENE(sparse) SCENE(endless) SCENE(workers) SCENE(ten)
	return 2;
}
