/* The program that `ptdec demo` shows: freestanding x86-64 Linux, with a small call tree. */

#define KEEP __attribute__((noipa))

typedef unsigned long word;

static KEEP long system_call(long number, long a, long b, long c)
{
	long result;
	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "a"(number), "D"(a), "S"(b), "d"(c)
			 : "rcx", "r11", "memory");
	return result;
}

static KEEP void print(word value)
{
	char text[21], *end = text + sizeof text, *start = end;
	*--start = '\n';
	do
		*--start = '0' + value % 10;
	while (value /= 10);
	system_call(1, 1, (long)start, end - start);
}

/* Branching recursion: fib(12) makes 465 calls in all. */
static KEEP word fib(word n)
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

/* A parser, whose calls take the shape of its input. */
static const char *input;
static word sum(void);

static KEEP word number(void)
{
	word value = 0;
	while (*input >= '0' && *input <= '9')
		value = 10 * value + *input++ - '0';
	return value;
}

static KEEP word factor(void)
{
	if (*input != '(')
		return number();
	input++;
	word value = sum();
	input++;
	return value;
}

static KEEP word product(void)
{
	word value = factor();
	while (*input == '*')
		input++, value *= factor();
	return value;
}

static KEEP word sum(void)
{
	word value = product();
	while (*input == '+')
		input++, value += product();
	return value;
}

static KEEP word evaluate(const char *text)
{
	input = text;
	return sum();
}

/* A sort, which calls through a pointer. */
static KEEP int is_less(word a, word b) { return a < b; }

static KEEP void swap(word *a, word *b)
{
	word kept = *a;
	*a = *b, *b = kept;
}

static KEEP word partition(word *items, word count, int (*before)(word, word))
{
	word low = 0;
	for (word i = 0; i + 1 < count; i++)
		if (before(items[i], items[count - 1]))
			swap(&items[i], &items[low++]);
	swap(&items[low], &items[count - 1]);
	return low;
}

static KEEP void sort(word *items, word count, int (*before)(word, word))
{
	if (count < 2)
		return;
	word low = partition(items, count, before);
	sort(items, low, before);
	sort(items + low + 1, count - low - 1, before);
}

static KEEP word median(void)
{
	word items[31];
	for (word i = 0; i < 31; i++)
		items[i] = (i * 37 + 11) % 101;
	sort(items, 31, is_less);
	return items[15];
}

/* A long run of conditional branches, with no call between them. */
static KEEP word collatz(word n)
{
	word steps = 0;
	for (; n != 1; steps++)
		n = n & 1 ? 3 * n + 1 : n / 2;
	return steps;
}

__attribute__((force_align_arg_pointer, noreturn)) void _start(void)
{
	print(evaluate("2*(3+4)*(1+2)"));
	print(fib(12));
	print(median());
	print(collatz(27));
	system_call(60, 0, 0, 0);
	__builtin_unreachable();
}
