#include "server/access/certificate.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "proto/disk.h"
#include "proto/profile.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

// Every profile pins it, so its end would lock everybody out.
constexpr int kValidDays = 30 * 365;
constexpr int kClockSkewDays = 2;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free_all};
}

std::string TextOf(const Owned<BIO>& written) {
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(written.get(), &bytes);
  return {bytes, size};
}

bool Extend(X509* certificate, int kind, const std::string& value) {
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, certificate, certificate, nullptr, nullptr, 0);
  const Owned<X509_EXTENSION> extension(X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()),
                                        X509_EXTENSION_free);
  return extension && X509_add_ext(certificate, extension.get(), -1);
}

Owned<X509> NextCertificate(const Owned<BIO>& text) {
  char no_password[] = "";
  return {PEM_read_bio_X509(text.get(), nullptr, nullptr, no_password), X509_free};
}

std::string AlternativeName(const std::string& host) {
  const std::string bare = WithoutBrackets(host);
  const Owned<ASN1_OCTET_STRING> number(a2i_IPADDRESS(bare.c_str()), ASN1_OCTET_STRING_free);
  return (number ? "IP:" : "DNS:") + bare;
}

absl::Status Create(const fs::path& chain_file, const fs::path& key_file, const std::string& host) {
  const Owned<EVP_PKEY> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const Owned<X509> owned(X509_new(), X509_free);
  const Owned<BIGNUM> serial(BN_new(), BN_free);
  const Owned<BIO> key_text(BIO_new(BIO_s_mem()), BIO_free_all);
  const Owned<BIO> chain_text(BIO_new(BIO_s_mem()), BIO_free_all);
  X509* certificate = owned.get();
  X509_NAME* name = X509_get_subject_name(certificate);
  const bool made =
      key && X509_set_version(certificate, X509_VERSION_3) &&
      BN_rand(serial.get(), 127, BN_RAND_TOP_ANY, BN_RAND_BOTTOM_ANY) &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) &&
      X509_time_adj_ex(X509_getm_notBefore(certificate), -kClockSkewDays, 0, nullptr) &&
      X509_time_adj_ex(X509_getm_notAfter(certificate), kValidDays, 0, nullptr) &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(kOwnServerName), -1, -1,
                                 0) &&
      X509_set_issuer_name(certificate, name) && X509_set_pubkey(certificate, key.get()) &&
      Extend(certificate, NID_basic_constraints, "critical,CA:FALSE") &&
      Extend(certificate, NID_ext_key_usage, "serverAuth") &&
      Extend(certificate, NID_subject_alt_name,
             absl::StrCat("DNS:", kOwnServerName, ",DNS:localhost,IP:127.0.0.1,IP:::1,",
                          AlternativeName(host))) &&
      X509_sign(certificate, key.get(), EVP_sha256()) &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) &&
      PEM_write_bio_X509(chain_text.get(), certificate);
  if (!made) return absl::InternalError("OpenSSL cannot make a certificate for " + host);
  THAW_RETURN_IF_ERROR(WriteWholeFile(key_file, TextOf(key_text), 0600));
  SyncFolder(key_file.parent_path());
  THAW_RETURN_IF_ERROR(WriteWholeFile(chain_file, TextOf(chain_text)));
  SyncFolder(chain_file.parent_path());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Certificate> ReadCertificate(const fs::path& chain_file, const fs::path& key_file) {
  const absl::StatusOr<std::string> chain = ReadWholeFile(chain_file);
  const absl::StatusOr<std::string> key = ReadWholeFile(key_file);
  if (!chain.ok() || !key.ok()) {
    return absl::InvalidArgumentError((chain.ok() ? key : chain).status().message());
  }
  char no_password[] = "";
  const Owned<X509> leaf = NextCertificate(Reading(*chain));
  const Owned<EVP_PKEY> secret(
      PEM_read_bio_PrivateKey(Reading(*key).get(), nullptr, nullptr, no_password), EVP_PKEY_free);
  if (!leaf) return absl::InvalidArgumentError(chain_file.string() + " is no certificate in PEM");
  if (!secret || X509_check_private_key(leaf.get(), secret.get()) != 1) {
    return absl::InvalidArgumentError(absl::StrCat(key_file.string(), " is not the key of ",
                                                   chain_file.string(),
                                                   ", in PEM and without a password"));
  }
  return Certificate{chain_file, key_file, *chain, *key};
}

absl::Status CheckHost(const Certificate& certificate, const std::string& host) {
  const Owned<X509> leaf = NextCertificate(Reading(certificate.chain));
  const std::string bare = WithoutBrackets(host);
  if (X509_check_ip_asc(leaf.get(), bare.c_str(), 0) == 1 ||
      X509_check_host(leaf.get(), bare.data(), bare.size(), 0, nullptr) == 1) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(certificate.chain_file.string(), " is not for ",
                                                 host, "; give one of its names as --host-name"));
}

absl::StatusOr<std::string> ReadAuthority(const fs::path& file) {
  const absl::StatusOr<std::string> text = ReadWholeFile(file);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  const Owned<BIO> given = Reading(*text);
  const Owned<BIO> kept(BIO_new(BIO_s_mem()), BIO_free_all);
  while (const Owned<X509> next = NextCertificate(given))
    PEM_write_bio_X509(kept.get(), next.get());
  if (BIO_pending(kept.get()) > 0) return TextOf(kept);
  return absl::InvalidArgumentError(file.string() + " is no certificate in PEM");
}

absl::StatusOr<Certificate> OwnCertificate(const fs::path& folder, const std::string& host) {
  const fs::path chain_file = folder / "certificate.pem";
  const fs::path key_file = folder / "key.pem";
  if (!IsPresent(chain_file)) THAW_RETURN_IF_ERROR(Create(chain_file, key_file, host));
  return ReadCertificate(chain_file, key_file);
}

}  // namespace thaw::server
