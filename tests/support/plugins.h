#pragma once

namespace trainctl::testing {

/// Whether the build found a Python with NumPy, which is then the tests' python3.
bool has_numpy();

/// --gc-type 2bit --gc-threshold 0.5, at a byte a value.
constexpr const char* kTwoBitPlugin = R"(import numpy as np
def encode(values, seed):
    return ((values >= 0.5).astype(np.int8) - (values <= -0.5)).tobytes()
def decode(payload, shape, seed):
    return (np.frombuffer(payload, np.int8) * np.float32(0.5)).reshape(shape)
)";

}  // namespace trainctl::testing
