#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace thaw {

// Digests are written in lower-case hexadecimal.
class Sha256 {
 public:
  Sha256();

  Sha256& Add(std::string_view bytes);
  // With its length, so that no two lists of fields give the same stream.
  Sha256& AddField(std::string_view bytes);
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

inline std::string Sha256Of(std::string_view bytes) { return Sha256().Add(bytes).Finish(); }

bool IsSha256(std::string_view text);

// 128 unguessable bits, in hexadecimal.
std::string RandomToken();

}  // namespace thaw
