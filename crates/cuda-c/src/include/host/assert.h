// Replaces the C library's <assert.h>, so that a failure is a device fault. Like that one, it may
// be included again after NDEBUG has changed.

#undef assert
#ifdef NDEBUG
#define assert(...) static_cast<void>(0)
#else
#define assert(...)                                                                                \
    ((__VA_ARGS__) ? static_cast<void>(0)                                                          \
                   : ::stream_executor::fail("assertion", #__VA_ARGS__, __FILE__, __LINE__))
#endif
