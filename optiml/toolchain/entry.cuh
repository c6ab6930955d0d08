// Surrounds the user's code. It lets OptiML call any entry point with an array of pointers to its
// arguments, and puts its type into a symbol's name, so that two builds can be seen to have the same.

namespace optiml_entry {

template <int... Index> struct Indices {};
template <int Remaining, int... Index> struct Count : Count<Remaining - 1, Remaining - 1, Index...> {};
template <int... Index> struct Count<0, Index...> : Indices<Index...> {};

template <class Type> struct Plain { typedef Type type; };
template <class Type> struct Plain<Type&> { typedef Type type; };

template <class... Parameters, class Result, int... Index>
void call(Result (*entry)(Parameters...), void** arguments, Indices<Index...>) {
    entry(*static_cast<typename Plain<Parameters>::type*>(arguments[Index])...);
}

template <class... Parameters, class Result>
void optiml_invoke(Result (*entry)(Parameters...), void** arguments) {
    call(entry, arguments, Count<sizeof...(Parameters)>());
}

template <class Type> struct optiml_type { static char symbol; };
template <class Type> char optiml_type<Type>::symbol;

}  // namespace optiml_entry

// From here on the user's macros are in force, so every name starts with "optiml".
#include OPTIML_SOURCE

template struct optiml_entry::optiml_type<decltype(&OPTIML_ENTRY)>;

extern "C" __attribute__((__visibility__("default"))) void optiml_call(void** optiml_arguments) {
    optiml_entry::optiml_invoke(&OPTIML_ENTRY, optiml_arguments);
}
