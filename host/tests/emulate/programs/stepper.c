/* stepper OUTPUT COMMAND...: single-steps a program of one thread that gets no signals, and
   writes the address of each instruction. A repeated string instruction counts once. */
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words)
{
	int status;
	pid_t child = fork();
	if (!child) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execvp(words[2], words + 2);
		_exit(127);
	}
	FILE *output = fopen(words[1], "w");
	unsigned long long last = 0;
	while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
		struct user_regs_struct registers;
		ptrace(PTRACE_GETREGS, child, 0, &registers);
		if (registers.rip != last)
			fprintf(output, "%llx\n", last = registers.rip);
		ptrace(PTRACE_SINGLESTEP, child, 0, 0);
	}
	return fclose(output) || WEXITSTATUS(status);
}
