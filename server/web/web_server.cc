#include "server/web/web_server.h"

#include <httplib.h>

#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/json.h"
#include "proto/status_macros.h"
#include "server/web/assets.h"
#include "server/web/metrics.h"

namespace thaw::server {
namespace {

using httplib::Request;
using httplib::Response;

constexpr int kWebThreads = 32;
constexpr char kPolicyHeader[] = "Content-Security-Policy";
constexpr char kPagePolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'";
// A report has scripts of its own, so it is given an origin from which it can reach nothing.
constexpr char kReportPolicy[] = "sandbox allow-scripts allow-downloads; connect-src 'none'";

std::string TokenOf(const Request& request) {
  const std::string header = request.get_header_value("Authorization");
  absl::string_view value = header;
  if (absl::ConsumePrefix(&value, "Bearer ")) return std::string(value);
  std::string pair;
  if (!absl::ConsumePrefix(&value, "Basic ") || !absl::Base64Unescape(value, &pair)) return "";
  return pair.substr(pair.rfind(':') + 1);
}

int HttpStatusOf(const absl::Status& status) {
  if (absl::IsUnauthenticated(status)) return 401;
  if (absl::IsPermissionDenied(status)) return 403;
  if (absl::IsNotFound(status)) return 404;
  return absl::IsResourceExhausted(status) ? 429 : 500;
}

}  // namespace

class WebServer::Site {
 public:
  Site(const Certificate& certificate, Facility& facility)
      : server(certificate.chain_file.c_str(), certificate.key_file.c_str()), facility_(facility) {
    server.new_task_queue = [] { return new httplib::ThreadPool(kWebThreads); };
    server.set_keep_alive_max_count(1);  // An idle connection would hold a thread.
    server.set_socket_options([](int socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    });
    server.set_default_headers({{"Cache-Control", "no-store"},
                                {"Referrer-Policy", "no-referrer"},
                                {"X-Content-Type-Options", "nosniff"}});
    // This comes before a request's body, which is so never read.
    server.set_pre_routing_handler([this](const Request& request, Response& response) {
      Handle(request, response);
      return httplib::Server::HandlerResponse::Handled;
    });
  }

  httplib::SSLServer server;
  int port = 0;
  std::thread thread;

 private:
  void Handle(const Request& request, Response& response) {
    const absl::Status status = Admit(request, response);
    response.status = status.ok() ? 200 : HttpStatusOf(status);
    if (!response.has_header(kPolicyHeader)) response.set_header(kPolicyHeader, kPagePolicy);
    if (status.ok()) return;
    if (!absl::IsUnauthenticated(status)) {
      return response.set_content(absl::StrCat(status.message(), "\n"),
                                  "text/plain; charset=utf-8");
    }
    response.set_header("WWW-Authenticate", R"(Basic realm="thaw")");
    response.set_content("Give any name, and your profile's token as the password.\n",
                         "text/plain");
  }

  absl::Status Admit(const Request& request, Response& response) {
    THAW_ASSIGN_OR_RETURN(const AccountHandle caller,
                          facility_.accounts->Authenticate(TokenOf(request)));
    if (caller->role() == api::Account::WORKER) {
      return absl::PermissionDeniedError("this needs a user's token");
    }
    if (request.method != "GET") return absl::PermissionDeniedError("this site is read-only");
    THAW_RETURN_IF_ERROR(facility_.throttle.Enter(caller->name(), /*counts=*/true));
    absl::Status status = Route(*caller, request.path, response);
    facility_.throttle.Leave(caller->name());
    return status;
  }

  absl::Status Route(Queue::Caller caller, absl::string_view path, Response& response) {
    const auto send = [&](const std::string& content, const std::string& type) {
      response.set_content(content, type + "; charset=utf-8");
      return absl::OkStatus();
    };
    if (path == "/") return send(PageHtml(), "text/html");
    if (path == "/page.css") return send(PageCss(), "text/css");
    if (path == "/page.js") return send(PageScript(), "text/javascript");
    if (path == "/metrics") return send(Metrics(facility_), "text/plain; version=0.0.4");
    if (path == "/status.json") {
      THAW_ASSIGN_OR_RETURN(const std::string status, StatusFor(caller));
      return send(status, "application/json");
    }
    int64_t job = 0;
    if (absl::ConsumePrefix(&path, "/jobs/") && absl::EndsWith(path, "/report.html") &&
        absl::SimpleAtoi(path.substr(0, path.find('/')), &job)) {
      THAW_ASSIGN_OR_RETURN(std::string report,
                            ReportOf(caller, job, path.substr(path.find('/') + 1)));
      response.set_header(kPolicyHeader, kReportPolicy);
      const size_t size = report.size();
      // Given whole, it would first be compressed, which takes the library seconds.
      response.set_content_provider(
          size, "text/html; charset=utf-8",
          [report = std::move(report)](size_t offset, size_t length, httplib::DataSink& sink) {
            return offset <= report.size() && length <= report.size() - offset &&
                   sink.write(report.data() + offset, length);
          });
      return absl::OkStatus();
    }
    return absl::NotFoundError("there is no such page");
  }

  absl::StatusOr<std::string> StatusFor(Queue::Caller caller) const {
    Queue& queue = *facility_.queue;
    api::JobFilter filter;
    filter.set_all_users(caller.role() == api::Account::ADMIN);
    THAW_ASSIGN_OR_RETURN(const api::JobList recent, queue.List(caller, filter));
    filter.set_unfinished(true);
    filter.set_limit(200);
    THAW_ASSIGN_OR_RETURN(const api::JobList unfinished, queue.List(caller, filter));
    const QueueFigures figures = queue.Figures();
    // An account's name needs no escaping.
    return absl::StrCat(R"({"account":")", caller.name(), R"(","jobs_unfinished":)",
                        figures.jobs_unfinished, R"(,"tasks_waiting":)", figures.backlog,
                        R"(,"unfinished":)", ToJson(unfinished), R"(,"recent":)", ToJson(recent),
                        R"(,"workers":)", ToJson(queue.ListWorkers(caller)), "}");
  }

  absl::StatusOr<std::string> ReportOf(Queue::Caller caller, int64_t job,
                                       absl::string_view name) const {
    THAW_ASSIGN_OR_RETURN(const api::JobStatus status, facility_.queue->StatusOf(caller, job));
    for (const api::Blob& file : status.result().files()) {
      if (file.name() != name) continue;
      if (file.has_content()) return file.content();
      return facility_.store->ReadAll({status.owner(), file.sha256()});
    }
    return absl::NotFoundError("that job has no report, or no longer");
  }

  Facility& facility_;
};

WebServer::WebServer(std::unique_ptr<Site> site) : site_(std::move(site)) {}

absl::StatusOr<std::unique_ptr<WebServer>> WebServer::Listen(const Address& address,
                                                             const Certificate& certificate,
                                                             Facility& facility) {
  auto site = std::make_unique<Site>(certificate, facility);
  httplib::SSLServer& server = site->server;
  const std::string host = WithoutBrackets(address.host);
  site->port = address.port == 0                         ? server.bind_to_any_port(host)
               : server.bind_to_port(host, address.port) ? address.port
                                                         : -1;
  if (site->port < 0) {
    return absl::UnavailableError("cannot serve the web page on " + address.ToString() +
                                  ": is another program using it?");
  }
  site->thread = std::thread([&server] { server.listen_after_bind(); });
  while (!server.is_running()) std::this_thread::yield();  // Until then, stop does nothing.
  return std::unique_ptr<WebServer>(new WebServer(std::move(site)));
}

int WebServer::port() const { return site_->port; }

WebServer::~WebServer() {
  site_->server.stop();
  site_->thread.join();
}

}  // namespace thaw::server
