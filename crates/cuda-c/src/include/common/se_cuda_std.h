// Stands in for the parts of libcu++ that mirror the C++ library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

namespace cuda::std {
using namespace ::std;
} // namespace cuda::std
