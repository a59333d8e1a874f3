// Stands in for the C library's <assert.h>.

#include <se_c_library.h>
#include <se_ndebug.h>
