// Preloaded into every process of a user's build or run. OPTIML_ROOT is a mirror of the file system, made of copies
// and of links to the real thing. Whatever a process writes lands in that mirror, and is read back from there.
// It uses the C library alone, so that it cannot clash with a program's own libstdc++.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

namespace {

enum Access { READ, CHANGE, REPLACE, ENTRY };  // the last is for the name itself, as when it is removed
typedef char Path[2 * PATH_MAX];

thread_local bool is_inside;  // this file's own calls go straight through

const char* mirror() {
    static const char* root;
    if (!root && getenv("OPTIML_ROOT")) root = getenv("OPTIML_ROOT");
    return root;
}

// Its type and permissions, or 0 if there is nothing. `flags` says whether a link is followed.
mode_t mode_of(const char* path, int flags = 0) {
    struct stat status;
    return syscall(SYS_newfstatat, AT_FDCWD, path, &status, flags) ? 0 : status.st_mode;
}

bool is_under(const char* path, const char* folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

bool make_absolute(int folder, const char* path, Path out) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    memset(out, 0, PATH_MAX);
    if (*path != '/' && !(folder == AT_FDCWD ? !!getcwd(out, PATH_MAX) : readlink(link, out, PATH_MAX - 1) > 0))
        return false;
    for (const char* part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2)) *(strrchr(out, '/') ?: out) = 0;
        else if (length > 1 || (length && *part != '.')) strncat(strcat(out, "/"), part, length);
        part += length;
    }
    return *out;
}

// Puts at `to` a copy of a file, or for a folder one that holds links to its entries.
void unfold(const char* from, const char* to, bool with_contents) {
    unlink(to);
    if (S_ISREG(mode_of(from))) {
        int source = open(from, O_RDONLY), copy = open(to, O_WRONLY | O_CREAT | O_EXCL, mode_of(from));
        while (with_contents && sendfile(copy, source, nullptr, 1 << 30) > 0) {}
        close(source), close(copy);
    } else if (DIR* entries = mkdir(to, 0700) || !with_contents ? nullptr : opendir(from)) {
        int folder = open(to, O_DIRECTORY);
        while (dirent* entry = readdir(entries)) {
            Path target;
            snprintf(target, sizeof target, "%s/%s", from, entry->d_name);
            (void)!symlinkat(target, folder, entry->d_name);
        }
        close(folder), closedir(entries);
    }
}

// Makes a path in the mirror safe to write: no part of it leads out any more. With `is_foreign`, it stands for the
// same path outside, whose folders and contents it takes over.
void make_own(char* path, Access access, bool is_foreign) {
    for (char* end = path + strlen(mirror()); *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end, real[PATH_MAX];
        *end = 0;
        const char* outside = path + strlen(mirror());
        mode_t mode = mode_of(path, AT_SYMLINK_NOFOLLOW);
        if (S_ISLNK(mode) && (separator || access != ENTRY) && realpath(path, real) && !is_under(real, mirror()))
            unfold(real, path, separator || access != REPLACE);
        else if (!mode && is_foreign && mode_of(outside))
            unfold(outside, path, !separator && access != REPLACE && S_ISREG(mode_of(outside)));
        *end = separator;
    }
}

// With no GPU, programs are linked to the shared CUDA runtime, so that the stand-in can take its place.
const char* shared_runtime(const char* path) {
    const char *name = strrchr(path, '/'), *program = program_invocation_short_name;
    bool is_linker = !strncmp(program, "ld", 2) || strstr(program, "-ld");
    return is_linker && name && !strcmp(name, "/libcudart_static.a") ? getenv("OPTIML_CUDART") : nullptr;
}

// The path that a call should use in place of the one that it was given.
struct Routed {
    Path buffer;
    const char* path;

    Routed(const char* given, Access access, int folder = AT_FDCWD) : path(given) {
        if (is_inside || !mirror() || !given || !*given || strlen(given) >= PATH_MAX / 2) return;
        int error = errno;
        is_inside = true;
        path = shared_runtime(given) ?: route(given, access, folder);
        is_inside = false;
        errno = error;
    }
    operator const char*() const { return path; }

    const char* route(const char* given, Access access, int folder) {
        Path absolute;
        if (!make_absolute(folder, given, absolute)) return given;
        if (is_under(absolute, "/dev") || is_under(absolute, "/proc") || is_under(absolute, "/sys")) return given;
        bool is_foreign = !is_under(absolute, mirror());
        if (access == READ && !is_foreign) return given;
        strcat(strcpy(buffer, is_foreign ? mirror() : ""), absolute);
        if (access == READ) {
            mode_t own = mode_of(buffer, AT_SYMLINK_NOFOLLOW);  // a link to the given path must not stand in for it
            return S_ISREG(own) || (own && !mode_of(absolute)) ? buffer : given;
        }
        mode_t mode = mode_of(absolute);
        if (mode && !S_ISREG(mode) && !S_ISDIR(mode) && access != ENTRY) return given;  // a pipe or a terminal
        make_own(buffer, access, is_foreign);
        return buffer;
    }
};

Access access_of(int flags) {
    if ((flags & O_TMPFILE) == O_TMPFILE || !(flags & (O_WRONLY | O_RDWR | O_CREAT))) return READ;
    return flags & O_TRUNC ? REPLACE : CHANGE;
}

Access access_of(const char* mode) { return *mode == 'w' ? REPLACE : *mode == 'a' || strchr(mode, '+') ? CHANGE : READ; }

// However nvcc was called, it leaves its command and its PTX in a folder of OPTIML_COMPILES.
__attribute__((constructor)) void note_compile(int count, char** words) {
    const char* compiles = getenv("OPTIML_COMPILES");
    Path program = {}, here, folder, text;
    if (!compiles || readlink("/proc/self/exe", program, PATH_MAX) < 0 || strcmp(strrchr(program, '/'), "/nvcc")) return;
    if (!getcwd(here, PATH_MAX) || strstr(here, "/CMakeFiles/")) return;  // CMake is trying the compiler out
    size_t hash = 0;
    for (int at = 0; at <= count; ++at)
        for (const char* letter = at < count ? words[at] : here; *letter; ++letter) hash = hash * 1000003 + *letter;
    snprintf(folder, sizeof folder, "%s/%016zx", compiles, hash);
    mkdir(folder, 0700);
    const char *before = getenv("NVCC_PREPEND_FLAGS") ?: "", *after = getenv("NVCC_APPEND_FLAGS") ?: "";
    if (FILE* file = fopen(strcat(strcpy(text, folder), "/command"), "w")) {
        fprintf(file, "%s%c%s%c%s", here, 0, before, 0, after);
        for (int at = 1; at < count; ++at) fprintf(file, "%c%s", 0, words[at]);
        fclose(file);
    }
    snprintf(text, sizeof text, "%s --keep --keep-dir=%s", after, folder);
    setenv("NVCC_APPEND_FLAGS", text, 1);
}

}  // namespace

// Each stands in front of the C library's function of that name. The symbol is named apart from the function, since
// the headers declare these with attributes that differ between releases.
#define WRAP(Result, name, parameters, ...)                                     \
    extern "C" Result wrapped_##name parameters __asm__(#name);                 \
    extern "C" Result wrapped_##name parameters {                               \
        return ((Result(*) parameters)dlsym(RTLD_NEXT, #name))(__VA_ARGS__);    \
    }
#define WRAP_64(Result, name, ...) WRAP(Result, name, __VA_ARGS__) WRAP(Result, name##64, __VA_ARGS__)
typedef const char* Text;

WRAP_64(int, open, (Text p, int flags, mode_t mode), Routed(p, access_of(flags)), flags, mode)
WRAP_64(int, openat, (int at, Text p, int flags, mode_t mode), at, Routed(p, access_of(flags), at), flags, mode)
WRAP(int, __open_2, (Text p, int flags), Routed(p, access_of(flags)), flags)
WRAP(int, __open64_2, (Text p, int flags), Routed(p, access_of(flags)), flags)
WRAP_64(int, creat, (Text p, mode_t mode), Routed(p, REPLACE), mode)
WRAP_64(FILE*, fopen, (Text p, Text mode), Routed(p, access_of(mode)), mode)
WRAP_64(FILE*, freopen, (Text p, Text mode, FILE* file), Routed(p, access_of(mode)), mode, file)
WRAP_64(int, truncate, (Text p, off_t length), Routed(p, CHANGE), length)
WRAP(int, chmod, (Text p, mode_t mode), Routed(p, CHANGE), mode)
WRAP(int, fchmodat, (int at, Text p, mode_t mode, int flags), at, Routed(p, CHANGE, at), mode, flags)
WRAP(int, mkdir, (Text p, mode_t mode), Routed(p, ENTRY), mode)
WRAP(int, mkdirat, (int at, Text p, mode_t mode), at, Routed(p, ENTRY, at), mode)
WRAP(int, rmdir, (Text p), Routed(p, ENTRY))
WRAP(int, remove, (Text p), Routed(p, ENTRY))
WRAP(int, unlink, (Text p), Routed(p, ENTRY))
WRAP(int, unlinkat, (int at, Text p, int flags), at, Routed(p, ENTRY, at), flags)
WRAP(int, symlink, (Text target, Text p), target, Routed(p, ENTRY))
WRAP(int, symlinkat, (Text target, int at, Text p), target, at, Routed(p, ENTRY, at))
WRAP(int, link, (Text p, Text q), Routed(p, CHANGE), Routed(q, ENTRY))
WRAP(int, linkat, (int a, Text p, int b, Text q, int flags), a, Routed(p, CHANGE, a), b, Routed(q, ENTRY, b), flags)
WRAP(int, rename, (Text p, Text q), Routed(p, ENTRY), Routed(q, ENTRY))
WRAP(int, renameat, (int a, Text p, int b, Text q), a, Routed(p, ENTRY, a), b, Routed(q, ENTRY, b))
WRAP(int, renameat2, (int a, Text p, int b, Text q, unsigned f), a, Routed(p, ENTRY, a), b, Routed(q, ENTRY, b), f)
WRAP_64(int, stat, (Text p, void* status), Routed(p, READ), status)
WRAP_64(int, lstat, (Text p, void* status), Routed(p, READ), status)
WRAP_64(int, fstatat, (int at, Text p, void* status, int flags), at, Routed(p, READ, at), status, flags)
WRAP(int, access, (Text p, int mode), Routed(p, READ), mode)
WRAP(int, chdir, (Text p), Routed(p, READ))
WRAP(void*, opendir, (Text p), Routed(p, READ))
WRAP(int, execve, (Text p, char** words, char** variables), Routed(p, READ), words, variables)

// Programs seed their random numbers from these, and two runs can be compared only if they get the same.
#ifdef OPTIML_FIXED_SEEDS
extern "C" time_t time(time_t* out) noexcept {
    static time_t now = 1700000000;
    return out ? *out = ++now : ++now;
}

extern "C" unsigned _ZNSt13random_device9_M_getvalEv(void*) {
    static unsigned seed;
    return seed += 2654435761u;
}
#endif
