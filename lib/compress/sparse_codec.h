#pragma once

#include "lib/compress/codec.h"
#include "lib/compress/summation.h"

namespace trainctl {

/// Top-k: each worker sends the largest entries of each bucket, and gets back the union of all workers'.
std::unique_ptr<Codec> make_sparse_codec(const CodecConfig& config, Memory& memory,
                                         const std::vector<Bucket>& buckets);
std::unique_ptr<Summation> make_sparse_summation(const CodecConfig& config,
                                                 const std::vector<Bucket>& buckets, Share share);

/// The share of entries that is sent in an epoch, counted from 1.
double sparse_ratio(const CodecConfig& config, int64_t epoch);
RoundSize sparse_round(const Bucket& bucket, double ratio, int workers);

}  // namespace trainctl
