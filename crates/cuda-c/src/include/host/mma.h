// Lets a source that includes <mma.h> get as far as its use of wmma, which is then refused by name.
#pragma once

namespace nvcuda {}
