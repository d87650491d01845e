#include <stdio.h>

static int total;

static void never(int value)
{
    total -= value;
}

static void add(int value) {
    total += value;
}

static int classify(int value)
{
    int kind = 0;

    if (value % 2 == 0 && value > 4)
        kind = 1;
    else if (value == 100)
        never(value);
    else
        kind = 2;

    switch (value % 4) {
    case 0:
        return kind;
    case 1:
        kind += 10;
        break;
    default:
        kind += 20;
    }
    return kind + 1;
}

static int factorial(int n) {
    if (n < 2)
        return 1;
    return n * factorial(n - 1);
}

int main(void)
{
    int left = 3;
    for (int i = 0; i < 10; i++) {
        if (i == 7)
            continue;
        add(classify(i));
    }
    while (left > 0)
        left--;
    do {
        left += 2;
    } while (left < 7);
    printf("%d\n", total + factorial(5));
    return 0;
}
