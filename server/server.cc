#include "server/server.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "proto/command_line.h"
#include "proto/digest.h"
#include "proto/log.h"
#include "proto/process.h"
#include "proto/programs.pb.h"
#include "proto/status_macros.h"
#include "proto/version.h"
#include "server/api/endpoint.h"
#include "server/cluster/slurm.h"
#include "server/own_worker.h"
#include "server/periodic.h"
#include "server/web/web_server.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

// Long enough for the server of a thaw that was just killed to finish stopping.
constexpr absl::Duration kLockPatience = absl::Seconds(3);
constexpr absl::Duration kSweepInterval = absl::Minutes(1);
constexpr int kIntakeThreads = 2;
constexpr char kSocketName[] = "socket";

absl::Status CheckOptions(const ServerOptions& options) {
  const auto refuse = absl::InvalidArgumentError;
  if (options.state().empty() && !options.embedded()) return refuse("--state is required");
  THAW_RETURN_IF_ERROR(Address::Parse(options.listen()).status());
  if (options.has_web()) {
    THAW_ASSIGN_OR_RETURN(const Address web, Address::Parse(options.web()));
    if (!web.socket.empty()) return refuse("--web takes HOST:PORT");
  }
  if (options.has_host_name() && !Address::Parse(options.host_name() + ":0").ok()) {
    return refuse("--host-name takes a name or an IP address, without a port");
  }
  if (options.has_certificate() != options.has_key()) {
    return refuse("--certificate and --key go together");
  }
  if (options.has_authority() && !options.has_certificate()) {
    return refuse("--authority goes with --certificate");
  }
  if (options.has_device() && !options.embedded()) return refuse("give --device to thaw-worker");
  if (options.has_slurm_script() && !IsPresent(options.slurm_script())) {
    return absl::InvalidArgumentError(options.slurm_script() + ": no such file");
  }
  return absl::OkStatus();
}

api::ServerInfo DescribeServer(google::protobuf::Message& commands) {
  api::ServerInfo info;
  info.set_version(Version());
  info.set_source_hash(SourceHash());
  for (const google::protobuf::Message* options : CommandsIn(commands)) {
    (*info.mutable_commands())[CommandOf(*options).name()] = options->GetTypeName();
  }
  return info;
}

// What others call this machine when it listens on that address.
std::string PublicHost(const ServerOptions& options, const Address& address) {
  if (options.has_host_name()) return options.host_name();
  const bool is_any = address.host.empty() || address.host == "0.0.0.0" || address.host == "[::]";
  return is_any ? HostName() : address.host;
}

absl::StatusOr<EndpointSettings> SharedEndpoint(const ServerOptions& options) {
  EndpointSettings settings = {.shared = *Address::Parse(options.listen())};
  settings.advertised = *settings.shared;
  const bool is_tcp = settings.shared->socket.empty();
  const std::string host = PublicHost(options, *settings.shared);
  if (is_tcp) settings.advertised.host = host;
  if (options.has_certificate()) {
    THAW_ASSIGN_OR_RETURN(settings.certificate,
                          ReadCertificate(options.certificate(), options.key()));
    if (is_tcp) THAW_RETURN_IF_ERROR(CheckHost(settings.certificate, host));
    if (options.has_authority()) {
      THAW_ASSIGN_OR_RETURN(settings.trust.certificate, ReadAuthority(options.authority()));
    }
  } else if (is_tcp || options.has_web()) {
    THAW_ASSIGN_OR_RETURN(settings.certificate, OwnCertificate(options.state(), host));
    settings.trust = {.certificate = settings.certificate.chain, .server_name = kOwnServerName};
  }
  return settings;
}

// A token lasts until it is revoked or its file is deleted.
absl::Status KeepProfile(const std::string& account, const Endpoint& endpoint, Facility& facility) {
  const fs::path path = facility.state / (account + ".toml");
  Profile known;
  if (IsPresent(path)) {
    THAW_ASSIGN_OR_RETURN(known, ReadProfile(path));
  }
  Profile profile = endpoint.ProfileWith(known.token);
  profile.mounts = known.mounts;
  if (!facility.accounts->Authenticate(known.token).ok()) {
    THAW_ASSIGN_OR_RETURN(profile.token,
                          facility.accounts->IssueToken(account, Accounts::Kind::kInState));
  }
  // So that a server can start on a full disk.
  return ProfileText(profile) == ProfileText(known) ? absl::OkStatus()
                                                    : WriteProfile(path, profile);
}

// For the private socket in `folder`. Returns its path. It ends with this run, and so is not
// flushed.
absl::StatusOr<fs::path> WritePrivateProfile(const std::string& account, const fs::path& folder,
                                             Accounts& accounts) {
  THAW_ASSIGN_OR_RETURN(const std::string token,
                        accounts.IssueToken(account, Accounts::Kind::kTransient));
  fs::path path = folder / (account + ".toml");
  const Profile profile = {Address{.socket = folder / kSocketName}.ToString(), token};
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (file.get() < 0 || !file.Write(ProfileText(profile))) return DiskError("write", path);
  return path;
}

std::vector<std::string> WorkerArguments(const ServerOptions& options, const fs::path& profile) {
  std::vector<std::string> arguments = {"--profile=" + profile.string(), "--quiet"};
  if (!options.embedded()) arguments.emplace_back("--intake-only");
  if (options.has_device()) arguments.push_back("--device=" + options.device());
  if (options.has_threads() || !options.embedded()) {
    const int threads = options.has_threads() ? options.threads() : kIntakeThreads;
    arguments.push_back("--threads=" + std::to_string(threads));
  }
  return arguments;
}

absl::StatusOr<std::unique_ptr<Facility>> OpenFacility(const ServerOptions& options,
                                                       const fs::path& folder) {
  Retention retention = {.work = absl::Hours(24 * options.keep_days())};
  if (options.has_keep_results_days())
    retention.results = absl::Hours(24 * options.keep_results_days());
  if (options.embedded()) retention.results = retention.work;  // They are in --out.
  const bool is_temporary = options.state().empty();
  return Facility::Open(is_temporary ? folder : fs::path(options.state()),
                        {.embedded = options.embedded(),
                         .source_hash = SourceHash(),
                         .lease_time = absl::Seconds(options.lease_seconds())},
                        retention, is_temporary);
}

void WarnOf(const char* chore, const absl::Status& status) {
  if (!status.ok()) LogWarning(absl::StrCat(chore, ": ", status.message()));
}

// Until a signal says to stop. `folder` is private to this run.
absl::Status Serve(const ServerOptions& options, const api::ServerInfo& info,
                   const fs::path& folder, const sigset_t& signals) {
  THAW_ASSIGN_OR_RETURN(const std::unique_ptr<Facility> facility, OpenFacility(options, folder));
  EndpointSettings settings;
  if (!options.embedded()) {
    THAW_ASSIGN_OR_RETURN(settings, SharedEndpoint(options));
  }
  settings.info = info;
  settings.private_socket = folder / kSocketName;
  THAW_ASSIGN_OR_RETURN(const auto endpoint, Endpoint::Listen(settings, *facility));
  std::unique_ptr<WebServer> web;
  if (options.has_web()) {
    const Address address = *Address::Parse(options.web());
    THAW_ASSIGN_OR_RETURN(web, WebServer::Listen(address, settings.certificate, *facility));
    LogInfo(absl::StrCat("the web page is at https://", PublicHost(options, address), ":",
                         web->port()));
  }
  THAW_ASSIGN_OR_RETURN(const fs::path worker_profile,
                        WritePrivateProfile(kWorkerAccount, folder, *facility->accounts));
  OwnWorker worker(WorkerArguments(options, worker_profile), *facility->queue);
  THAW_RETURN_IF_ERROR(worker.KeepAlive());

  fs::path admin_profile = fs::path(options.state()) / "admin.toml";
  if (options.embedded()) {
    THAW_ASSIGN_OR_RETURN(admin_profile,
                          WritePrivateProfile(kAdminAccount, folder, *facility->accounts));
  } else {
    THAW_RETURN_IF_ERROR(KeepProfile(kWorkerAccount, *endpoint, *facility));
    THAW_RETURN_IF_ERROR(KeepProfile(kAdminAccount, *endpoint, *facility));
    LogInfo("listening on " + endpoint->ProfileWith("").address);
  }
  // Tells whoever started the server that it is ready.
  std::puts(admin_profile.c_str());
  std::fflush(stdout);

  const Periodic sweeping(kSweepInterval, [&] { WarnOf("retention", facility->ledger->Sweep()); });
  SlurmPool slurm(
      {.script = fs::path(".") / options.slurm_script(),
       .max_jobs = options.slurm_max_jobs(),
       .job_name = "thaw-" + Sha256Of(HostName() + facility->state.string()).substr(0, 8),
       .run = RunProgram});
  std::optional<Periodic> recruiting;
  if (options.has_slurm_script()) {
    recruiting.emplace(kSlurmInterval, [&] {
      const QueueFigures figures = facility->queue->Figures();
      WarnOf("Slurm", slurm.Adjust(figures.backlog, figures.worker_arrivals, absl::Now()));
    });
  }
  const timespec tick = absl::ToTimespec(kTickTime);
  while (true) {
    const int received = sigtimedwait(&signals, nullptr, &tick);
    if (received > 0 && received != SIGCHLD) return absl::OkStatus();
    if (options.has_parent() && getppid() != options.parent()) return absl::OkStatus();
    THAW_RETURN_IF_ERROR(worker.KeepAlive());
    facility->queue->Tick();
  }
}

// A shared server's is in its state if a socket's path may be that long, since /tmp gets cleaned.
absl::StatusOr<fs::path> FolderForThisRun(const ServerOptions& options) {
  const absl::StatusOr<Address> socket =
      Address::Parse(absl::StrCat("unix:", options.state(), "/run/", kSocketName));
  if (options.embedded() || !socket.ok()) return MakePrivateFolder();
  fs::path folder = fs::path(socket->socket).parent_path();
  THAW_RETURN_IF_ERROR(MakeFolders(folder));
  return folder;
}

absl::StatusOr<Descriptor> LockState(const fs::path& state) {
  if (state.empty()) return Descriptor();
  THAW_RETURN_IF_ERROR(MakeFolders(state));
  absl::StatusOr<Descriptor> lock = LockFile(state / "server.lock", kLockPatience);
  if (!absl::IsUnavailable(lock.status())) return lock;
  return absl::UnavailableError("another server is using " + state.string());
}

absl::Status RunServer(int argc, const char* const* argv, google::protobuf::Message& commands) {
  ServerOptions options;
  THAW_ASSIGN_OR_RETURN(const auto* parsed, ParseCommandLine(argc, argv, options));
  if (parsed == nullptr) return absl::OkStatus();
  THAW_RETURN_IF_ERROR(CheckOptions(options));
  StartLog("thaw-server", /*quiet=*/options.embedded());
  const sigset_t signals = options.embedded() ? BlockSignals({SIGTERM, SIGCHLD})
                                              : BlockSignals({SIGTERM, SIGCHLD, SIGINT});
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the worker's fate would be lost.
  std::signal(SIGPIPE, SIG_IGN);
  // For the worker, whose OpenMP reads this on loading. By default its idle threads spin for
  // milliseconds after each loop, and take the cores from this server and its client.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "10000", /*replace=*/0);
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {  // One for each connection.
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }

  // Uploads are their owners' business alone. An embedded server's state is as open as its results.
  if (!options.embedded()) umask(0077);
  THAW_ASSIGN_OR_RETURN(const Descriptor lock, LockState(options.state()));
  THAW_ASSIGN_OR_RETURN(const fs::path folder, FolderForThisRun(options));
  const absl::Cleanup remove_folder = [&] {
    std::error_code ignored;
    if (options.embedded()) fs::remove_all(folder, ignored);
    // STATE/run may have been there before, with files of somebody's own.
    for (const char* name : {kSocketName, "admin.toml", "worker.toml", ""}) {
      fs::remove(folder / name, ignored);
    }
  };
  return Serve(options, DescribeServer(commands), folder, signals);
}

}  // namespace

int ServerMain(int argc, const char* const* argv, google::protobuf::Message& commands) {
  return ExitStatus("thaw-server", RunServer(argc, argv, commands));
}

}  // namespace thaw::server
