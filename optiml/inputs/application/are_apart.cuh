struct BufferRange { const volatile void* first_byte; long long byte_count; };

// Whether each of the leading buffers, which are written, shares no byte with any other.
template <int buffer_count> bool buffers_are_apart(int written_count, const BufferRange (&ranges)[buffer_count]) {
    for (int one = 0; one < written_count; ++one)
        for (int other = one + 1; other < buffer_count; ++other) {
            long long gap = (long long)ranges[other].first_byte - (long long)ranges[one].first_byte;
            if (gap == 0 || (gap < ranges[one].byte_count && -gap < ranges[other].byte_count)) return false;
        }
    return true;
}
