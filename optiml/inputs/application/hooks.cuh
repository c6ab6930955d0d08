// Put ahead of a whole program whose regions are marked. It tells capture.cpp what each region is given.
#include <cuda_runtime.h>

#include <type_traits>
#include <typeinfo>

extern "C" {
void optiml_begin(int region);
void optiml_number(const void* value, size_t bytes, const char* type, bool is_plain);
void optiml_pointer(const volatile void* address, size_t element_bytes, const char* type, bool is_const);
void optiml_variable(const void* symbol, size_t bytes);
void optiml_go(cudaStream_t stream);
void optiml_end();
}

// Handles of streams, libraries and arrays point to types that have no definition.
template <class Type, size_t = sizeof(Type)> std::true_type optiml_is_complete(Type*);
std::false_type optiml_is_complete(...);
template <class Type> size_t optiml_bytes(std::true_type) { return sizeof(Type); }
template <class Type> size_t optiml_bytes(std::false_type) { return std::is_void<Type>::value; }

template <class Type> void optiml_note(Type* pointer, std::true_type) {
    typedef typename std::remove_cv<Type>::type Element;
    size_t bytes = optiml_bytes<Element>(decltype(optiml_is_complete((Element*)0))());
    optiml_pointer((const volatile void*)pointer, bytes, typeid(Element*).name(), std::is_const<Type>::value);
}

template <class Type> void optiml_note(const Type& value, std::false_type) {
    optiml_number(&value, sizeof value, typeid(Type).name(), std::is_arithmetic<Type>::value || std::is_enum<Type>::value);
}

template <class Type> void optiml_value(Type value) { optiml_note(value, std::is_pointer<Type>()); }

void optiml_nothing() {}
