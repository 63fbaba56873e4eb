/* The shared library as the loader sees it, and drivers that are missing in whole or in part. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

typedef struct elf_table {
    void *entries;
    size_t bytes;
    char *names;
} elf_table;

static const char *path_of(const char *soname) {
    void *library = dlopen(soname, RTLD_NOW);
    struct link_map *map;
    CHECK(library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0);
    return map->l_name;
}

/* With O_RDWR, changes to the table reach the file. */
static elf_table read_table(const char *path, int access, unsigned section_type) {
    int file = open(path, access);
    struct stat status;
    CHECK(file >= 0 && fstat(file, &status) == 0);
    int protection = access == O_RDWR ? PROT_READ | PROT_WRITE : PROT_READ;
    char *image = mmap(NULL, (size_t)status.st_size, protection, MAP_SHARED, file, 0);
    close(file);
    const ElfW(Ehdr) *header = (void *)image;
    const ElfW(Shdr) *sections = (void *)(image + header->e_shoff);
    for (const ElfW(Shdr) *section = sections; section < sections + header->e_shnum; section++)
        if (section->sh_type == section_type)
            return (elf_table){image + section->sh_offset, section->sh_size,
                               image + sections[section->sh_link].sh_offset};
    FAIL("%s has no section of type %u", path, section_type);
}

/* The name of the symbol at `index` if the library defines it, "" if not, NULL past the end. */
static char *export_at(elf_table symbols, size_t index) {
    const ElfW(Sym) *symbol = (ElfW(Sym) *)symbols.entries + index;
    if (index >= symbols.bytes / sizeof *symbol) return NULL;
    return symbols.names + (symbol->st_shndx == SHN_UNDEF ? 0 : symbol->st_name);
}

TEST(the_library_exports_the_api_and_nothing_else) {
    void *library = dlopen("libweir.so.0", RTLD_NOW);
#define PROCEDURE(name, parameters, arguments) CHECK(dlsym(library, #name));
#define FUNCTION(result, name, parameters, arguments) PROCEDURE(name, parameters, arguments)
#include "api.def"
    elf_table symbols = read_table(path_of("libweir.so.0"), O_RDONLY, SHT_DYNSYM);
    const char *name;
    for (size_t i = 0; (name = export_at(symbols, i)); i++)
        if (*name && strncmp(name, "weir_", 5) != 0) FAIL("%s is exported", name);
}

TEST(the_library_has_its_soname_and_links_no_cuda) {
    elf_table dynamic = read_table(path_of("libweir.so.0"), O_RDONLY, SHT_DYNAMIC);
    const char *soname = NULL;
    for (const ElfW(Dyn) *entry = dynamic.entries; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_SONAME) soname = dynamic.names + entry->d_un.d_val;
        if (entry->d_tag == DT_NEEDED) CHECK_LACKS(dynamic.names + entry->d_un.d_val, "libcu");
    }
    CHECK_STR(soname, "libweir.so.0");
}

TEST(host_pools_do_not_load_the_driver) {
    weir_pool *pool = new_pool_on("host", NULL);
    give(pool, take(pool, MiB, NULL), NULL);
    DESTROY(pool);
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

#define LOOK_UP(library, name)                  \
    __typeof__(name) *loaded_##name;            \
    *(void **)&loaded_##name = dlsym(library, #name)

static void load_use_and_unload(void) {
    void *library = dlopen("libweir.so.0", RTLD_NOW);
    CHECK(library);
    LOOK_UP(library, weir_pool_create);
    LOOK_UP(library, weir_pool_alloc);
    LOOK_UP(library, weir_pool_free);
    LOOK_UP(library, weir_pool_destroy);
    LOOK_UP(library, weir_tag_set);
    weir_pool *pool;
    void *block;
    CHECK_EQ(loaded_weir_pool_create("abacus", NULL, &pool), WEIR_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(loaded_weir_pool_create(backend->device, backend->options, &pool), WEIR_OK);
    CHECK_EQ(loaded_weir_tag_set("plugin"), WEIR_OK);
    CHECK_EQ(loaded_weir_pool_alloc(pool, MiB, NULL, &block), WEIR_OK);
    CHECK_EQ(loaded_weir_pool_free(pool, block, NULL), WEIR_OK);
    CHECK_EQ(loaded_weir_pool_destroy(pool), WEIR_OK);
    CHECK_EQ(dlclose(library), 0);
}

static void *load_once(void *unused) {
    load_use_and_unload();
    return unused;
}

/* It is suite-dlopen that gives this its teeth: there, nothing else keeps the library loaded. */
POOL_TEST(a_thousand_loads_leave_nothing_behind, MAPPED | HOST) {
    run_threads(1, load_once, NULL);
    for (int i = 0; i < 20; i++) load_use_and_unload();
    size_t resident = resident_bytes(), in_use = mallinfo2().uordblks;
    for (int i = 0; i < 1000; i++) load_use_and_unload();
    CHECK_LE(mallinfo2().uordblks, in_use + 16 * KiB);
    CHECK_LE(resident_bytes(), resident + 16 * MiB);
}

static void check_only_gpus_are_missing(const char *named) {
    uint32_t count = 9;
    OK(weir_gpu_count(&count));
    CHECK_EQ(count, 0);
    const char *devices[] = {"cuda", "cuda:0", "pinned", "pinned:0", "host", "virtual"};
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        weir_pool *pool = (weir_pool *)&pool;
        if (i < 4) {
            FAILS(weir_pool_create(devices[i], NULL, &pool), UNAVAILABLE, named);
            CHECK(!pool);
        } else {
            pool = new_pool_on(devices[i], NULL);
            give(pool, take(pool, MiB, NULL), NULL);
            DESTROY(pool);
        }
    }
}

/* Empty files hide the driver on a machine that has one, too. */
TEST(no_driver) {
    const char *search_path = getenv("LD_LIBRARY_PATH"), *folder = scratch_path("");
    if (!search_path || !strstr(search_path, folder)) {
        close(creat(scratch_path("libcuda.so.1"), 0600));
        close(creat(scratch_path("libcuda.so"), 0600));
        char *hidden;
        CHECK(asprintf(&hidden, "%s:%s", folder, search_path ? search_path : folder) > 0);
        restart_with("LD_LIBRARY_PATH", hidden);
    }
    check_only_gpus_are_missing("libcuda");
}

TEST(a_driver_without_gpus) {
    setenv("SIMCUDA_DEVICES", "0", 1);
    load_sim();
    check_only_gpus_are_missing("");
}

TEST(the_toolkits_stub_driver) {
    const int stub_library = 34;
    load_sim();
    CU(sim.fail("cuInit", 1, stub_library, SIMCUDA_FAIL_ALWAYS));
    check_only_gpus_are_missing("cuInit");
}

static void copy_simulator(void *path) {
    load_sim();
    int from = open(path_of("libcuda.so.1"), O_RDONLY), to = creat(path, 0700);
    char chunk[65536];
    for (ssize_t count; (count = read(from, chunk, sizeof chunk)) > 0;)
        CHECK_EQ(write(to, chunk, (size_t)count), count);
}

/* Loaded first, the copy answers to the driver's SONAME. */
static void run_without_symbol(void *name) {
    CHECK(dlopen(scratch_path("driver.so"), RTLD_NOW));
    weir_pool *pool;
    if (weir_pool_create("cuda:0", NULL, &pool) == WEIR_OK) {
        CHECK(strcmp(name, "cuInit") != 0);
        give(pool, take(pool, MiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD);
        DESTROY(pool);
    } else {
        FAILS(weir_pool_create("cuda:0", NULL, &pool), UNAVAILABLE, name);
    }
    check_driver_is_clean();
}

TEST(each_missing_symbol_is_named_or_done_without) {
    char *copy = strdup(scratch_path("driver.so")), *name;
    run_in_child(copy_simulator, copy);
    elf_table symbols = read_table(copy, O_RDWR, SHT_DYNSYM);
    size_t hidden = 0;
    for (size_t i = 0; (name = export_at(symbols, i)); i++) {
        if (strncmp(name, "cu", 2) != 0) continue;
        char without_version[100];
        snprintf(without_version, sizeof without_version, "%.*s", (int)strcspn(name, "_"), name);
        name[0] = 'X';
        run_in_child(run_without_symbol, without_version);
        name[0] = 'c';
        hidden++;
    }
    CHECK_GE(hidden, 90);
    free(copy);
}
