// What every source gets on a GPU, beyond what NVRTC has built in.
#pragma once

#define SE_DEVICE __device__

#include <se_constants.h>
#include <se_legacy_warp.h>
#include <se_signature.h>
