#pragma once

#include <stdexcept>
#include "anymul/export.hpp"

namespace anymul {

/// The base of every exception that anymul throws.
class ANYMUL_EXPORT Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong shape, device, option, multiplier string or file content.
class ANYMUL_EXPORT InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// An element type that does not suit the operation or the multiplier.
class ANYMUL_EXPORT InvalidType : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// A file that cannot be opened, read or written.
class ANYMUL_EXPORT FileError : public Error {
 public:
  using Error::Error;
};

/// An allocation failed. The library stays usable.
class ANYMUL_EXPORT OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// The GPU's runtime reported a failure.
class ANYMUL_EXPORT DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace anymul
