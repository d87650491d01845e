// Prints the address of each instruction in an Intel PT trace.
//
//     cc ips.c $(pkg-config --cflags --libs ptdec) -o ips
//     ./ips TRACE CODE ADDRESS

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <ptdec.h>

struct image {
    FILE *file;
    uint64_t address;
};

static ptrdiff_t read_code(void *context, const ptdec_space *space, uint64_t address,
                           uint8_t *buffer, size_t size)
{
    struct image *image = context;
    (void)space;
    if (address < image->address || address - image->address > INT32_MAX)
        return 0;
    if (fseek(image->file, (long)(address - image->address), SEEK_SET) != 0)
        return -1;
    size_t count = fread(buffer, 1, size, image->file);
    return ferror(image->file) ? -1 : (ptrdiff_t)count;
}

static int32_t print_blocks(void *context, const ptdec_block *blocks, size_t count)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        uint64_t ip = blocks[i].first;
        for (uint64_t lengths = blocks[i].lengths; lengths != 0; lengths >>= 4) {
            printf("%" PRIx64 "\n", ip);
            ip += lengths & 15;
        }
    }
    return ferror(stdout) ? -1 : 0;
}

static int32_t print_error(void *context, const ptdec_error *error)
{
    *(bool *)context = true;
    fprintf(stderr, "at offset %#" PRIx64 ": %s\n", error->offset, ptdec_message(error->cause));
    return 0;
}

static FILE *open_or_exit(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: ips TRACE CODE ADDRESS\n");
        return 2;
    }
    FILE *trace = open_or_exit(argv[1]);
    struct image image = {open_or_exit(argv[2]), strtoull(argv[3], NULL, 0)};
    bool has_errors = false;
    ptdec_code code = {.context = &image, .read = read_code};
    ptdec_sink sink = {.context = &has_errors, .blocks = print_blocks, .error = print_error};

    size_t size = PTDEC_FLOW_SIZE + PTDEC_MEMO_SIZE;
    void *storage = calloc(1, size);
    ptdec_flow *flow;
    ptdec_status status = ptdec_flow_init(&flow, storage, size, NULL, &code, &sink);

    uint8_t chunk[1 << 16];
    while (status == PTDEC_OK && (size = fread(chunk, 1, sizeof chunk, trace)) > 0)
        status = ptdec_flow_feed(flow, chunk, size, NULL);
    if (status == PTDEC_OK)
        status = ptdec_flow_finish(flow);

    bool has_failed = status != PTDEC_OK || ferror(trace);
    if (has_failed)
        fprintf(stderr, "%s: %s\n", argv[1], status ? ptdec_message(status) : "cannot be read");
    free(storage);
    fclose(image.file);
    fclose(trace);
    return has_failed ? 1 : has_errors ? 3 : 0;
}
