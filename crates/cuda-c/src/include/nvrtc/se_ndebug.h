// NVRTC defines `assert` before it reads any file, so it misses an NDEBUG that a file defines. That
// includes the file which gives the user's macros their values.

#ifdef NDEBUG
#undef assert
#define assert(...) static_cast<void>(0)
#endif
