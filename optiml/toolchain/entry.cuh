// Included after the user's code. It lets OptiML call any entry point with an array of pointers to its
// arguments, and has the compiler write facts about types into symbol names, where `nm` reads them.
#include <stddef.h>

namespace optiml_entry {

template <int... Index> struct Indices {};
template <int N, int... Index> struct Count : Count<N - 1, N - 1, Index...> {};
template <int... Index> struct Count<0, Index...> : Indices<Index...> {};

template <class Type> struct Plain { typedef Type type; };
template <class Type> struct Plain<Type&> { typedef Type type; };

template <class... Parameters, class Result, int... Index>
void call(Result (*entry)(Parameters...), void** arguments, Indices<Index...>) {
    entry(*static_cast<typename Plain<Parameters>::type*>(arguments[Index])...);
}

template <class... Parameters, class Result>
void call(Result (*entry)(Parameters...), void** arguments) {
    call(entry, arguments, Count<sizeof...(Parameters)>());
}

template <int Key, size_t Number, class Type> struct Fact { static char symbol; };
template <int Key, size_t Number, class Type> char Fact<Key, Number, Type>::symbol;

}  // namespace optiml_entry

template struct optiml_entry::Fact<0, 0, decltype(&OPTIML_ENTRY)>;

extern "C" __attribute__((visibility("default"))) void optiml_call(void** arguments) {
    optiml_entry::call(&OPTIML_ENTRY, arguments);
}
