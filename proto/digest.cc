#include "proto/digest.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/escaping.h"

namespace thaw {
namespace {

constexpr int kDigestBytes = 32;

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) std::abort();
}

Sha256& Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

Sha256& Sha256::AddField(std::string_view bytes) {
  return Add(std::to_string(bytes.size()) + ":").Add(bytes);
}

std::string Sha256::Finish() {
  std::string digest(kDigestBytes, 0);
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

bool IsSha256(std::string_view text) {
  return text.size() == 2 * kDigestBytes &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string RandomToken() {
  std::string bytes(16, 0);
  if (getentropy(bytes.data(), bytes.size()) != 0) std::abort();
  return absl::BytesToHexString(bytes);
}

}  // namespace thaw
