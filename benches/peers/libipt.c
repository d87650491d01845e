/* Runs libipt over a trace folder, for benches/versus.
 *
 * usage: libipt packets|instructions|blocks PASSES TRACE PAGES.addr PAGES.dump
 * Prints the best pass in nanoseconds, the packets or instructions, a checksum and the errors.
 */
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAGE = 4096 };

struct file {
	uint8_t *bytes;
	size_t size;
};

struct result {
	uint64_t count, sum, sum_of_sums, errors;
};

static struct file load(const char *path)
{
	struct file file = { 0 };
	FILE *stream = fopen(path, "rb");
	if (stream && !fseek(stream, 0, SEEK_END)) {
		file.size = (size_t)ftell(stream);
		file.bytes = malloc(file.size);
		rewind(stream);
	}
	if (!file.bytes || fread(file.bytes, 1, file.size, stream) != file.size) {
		perror(path);
		exit(1);
	}
	fclose(stream);
	return file;
}

static void fold(struct result *result, uint64_t value)
{
	result->sum += value;
	result->sum_of_sums += result->sum;
}

/* The block cache works only for sections that stay mapped in a section cache. */
static void add_pages(struct pt_image *image, struct pt_image_section_cache *cache,
		      struct file list, const char *dump)
{
	const uint64_t *addresses = (const uint64_t *)list.bytes;
	size_t count = list.size / sizeof *addresses;
	pt_iscache_set_limit(cache, UINT64_MAX);
	for (size_t first = 0, end; first < count; first = end) {
		for (end = first + 1; end < count && addresses[end] == addresses[end - 1] + PAGE;)
			end++;
		int section = pt_iscache_add_file(cache, dump, first * PAGE, (end - first) * PAGE,
						  addresses[first]);
		if (section < 0 || pt_image_add_cached(image, cache, section, NULL) < 0) {
			fprintf(stderr, "%s: libipt refuses the pages\n", dump);
			exit(1);
		}
	}
}

static struct result packets(const struct pt_config *config)
{
	struct result result = { 0 };
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(config);
	struct pt_packet packet;
	while (pt_pkt_sync_forward(decoder) >= 0) {
		int status;
		while ((status = pt_pkt_next(decoder, &packet, sizeof packet)) >= 0) {
			result.count++;
			fold(&result, packet.type);
		}
		if (status == -pte_eos)
			break;
		result.errors++;
	}
	pt_pkt_free_decoder(decoder);
	return result;
}

static struct result instructions(const struct pt_config *config, struct pt_image *image)
{
	struct result result = { 0 };
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(config);
	struct pt_event event;
	struct pt_insn insn;
	int status;
	pt_insn_set_image(decoder, image);
	while ((status = pt_insn_sync_forward(decoder)) != -pte_eos) {
		while (status >= 0) {
			if (status & pts_event_pending) {
				status = pt_insn_event(decoder, &event, sizeof event);
				continue;
			}
			insn.iclass = ptic_error;
			status = pt_insn_next(decoder, &insn, sizeof insn);
			if (insn.iclass != ptic_error) {
				result.count++;
				fold(&result, insn.ip);
			}
		}
		if (status == -pte_eos)
			break;
		result.errors++;
	}
	pt_insn_free_decoder(decoder);
	return result;
}

static struct result blocks(const struct pt_config *config, struct pt_image *image)
{
	struct result result = { 0 };
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
	struct pt_event event;
	struct pt_block block;
	int status;
	pt_blk_set_image(decoder, image);
	while ((status = pt_blk_sync_forward(decoder)) != -pte_eos) {
		while (status >= 0) {
			if (status & pts_event_pending) {
				status = pt_blk_event(decoder, &event, sizeof event);
				continue;
			}
			block.ninsn = 0;
			status = pt_blk_next(decoder, &block, sizeof block);
			result.count += block.ninsn;
			fold(&result, block.ip + block.end_ip);
		}
		if (status == -pte_eos)
			break;
		result.errors++;
	}
	pt_blk_free_decoder(decoder);
	return result;
}

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 6) {
		fputs("usage: libipt JOB PASSES TRACE PAGES.addr PAGES.dump\n", stderr);
		return 2;
	}
	struct file trace = load(argv[3]), list = load(argv[4]);
	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace.bytes;
	config.end = trace.bytes + trace.size;
	config.errata.bdm70 = 1;

	struct result result = { 0 };
	uint64_t best = UINT64_MAX;
	for (long passes = strtol(argv[2], NULL, 10); passes > 0; passes--) {
		struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
		struct pt_image *image = pt_image_alloc(NULL);
		add_pages(image, cache, list, argv[5]);
		uint64_t start = now();
		if (!strcmp(argv[1], "packets"))
			result = packets(&config);
		else if (!strcmp(argv[1], "instructions"))
			result = instructions(&config, image);
		else
			result = blocks(&config, image);
		uint64_t elapsed = now() - start;
		best = elapsed < best ? elapsed : best;
		pt_image_free(image);
		pt_iscache_free(cache);
	}
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", best, result.count,
	       result.sum_of_sums, result.errors);
	return 0;
}
