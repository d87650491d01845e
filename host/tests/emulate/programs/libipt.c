/* libipt TRACE [FILE OFFSET SIZE ADDRESS]...: prints the address of each instruction. */
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>

static uint8_t trace[1 << 24];

int main(int count, char **words)
{
	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + fread(trace, 1, sizeof trace, fopen(words[1], "rb"));
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	for (char **map = words + 2; *map; map += 4)
		pt_image_add_file(pt_insn_get_image(decoder), map[0], atoll(map[1]), atoll(map[2]), NULL, atoll(map[3]));
	int status = pt_insn_sync_forward(decoder);
	while (status >= 0) {
		struct pt_event event;
		struct pt_insn instruction;
		if (status & pts_event_pending)
			status = pt_insn_event(decoder, &event, sizeof event);
		else if ((status = pt_insn_next(decoder, &instruction, sizeof instruction)) >= 0)
			printf("%lx\n", instruction.ip);
	}
	fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
	return status != -pte_eos;
}
