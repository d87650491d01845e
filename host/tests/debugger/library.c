int total;

int add(int amount)
{
    total += amount;
    return total;
}
