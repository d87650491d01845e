/* Built twice, to have different code at the same address. */
void plugged(void (*mark)(void))
{
	for (int i = 0; i < CALLS; i++)
		mark();
}
