// From there to the end of its allocation. Memory that the driver does not know may reach anywhere.
inline long long bytes_to_end(const volatile void* pointer) {
    static const auto address_range = [] {
        void* found = nullptr;
#if CUDART_VERSION >= 12050
        cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &found, 12000, cudaEnableDefault);
#else
        cudaGetDriverEntryPoint("cuMemGetAddressRange", &found, cudaEnableDefault);
#endif
        return (int (*)(size_t*, size_t*, size_t))found;
    }();
    size_t start, size;
    return address_range && !address_range(&start, &size, (size_t)pointer) ? start + size - (size_t)pointer : 1ll << 62;
}
