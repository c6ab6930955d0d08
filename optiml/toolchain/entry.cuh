// Included after the user's code. It lets OptiML call any entry point with an array of pointers to its
// arguments, and asks the compiler for the argument types.
#include <cstddef>
#include <type_traits>
#include <utility>

namespace optiml_entry {

template <class... Parameters, class Result, std::size_t... Index>
void call(Result (*entry)(Parameters...), void** arguments, std::index_sequence<Index...>) {
    entry(*static_cast<typename std::remove_reference<Parameters>::type*>(arguments[Index])...);
}

template <class... Parameters, class Result>
void call(Result (*entry)(Parameters...), void** arguments) {
    call(entry, arguments, std::index_sequence_for<Parameters...>{});
}

// The compiler's spelling of a type, with typedefs and macros resolved.
template <class Type>
const char* spelling() {
    return __PRETTY_FUNCTION__;
}

}  // namespace optiml_entry

extern "C" __attribute__((visibility("default"))) void optiml_call(void** arguments) {
    optiml_entry::call(&OPTIML_ENTRY, arguments);
}

extern "C" __attribute__((visibility("default"))) const char* optiml_signature() {
    return optiml_entry::spelling<decltype(OPTIML_ENTRY)>();
}
