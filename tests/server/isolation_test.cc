// What each caller can reach, over TLS.

#include <httplib.h>

#include "proto/connection.h"
#include "server/api/endpoint.h"
#include "server/web/web_server.h"
#include "tests/server/facility_fixture.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

class Isolation : public FacilityFixture {
 protected:
  Isolation() {
    dir.Write("labs/ada/secret.mrc", "secret");
    dir.Write("labs/bob/table", "rows");
    dir.Write("labs/bob/own.mrc", "own");
    dir.Write("labs/bobby/secret.mrc", "secret");
    fs::create_symlink("../ada/secret.mrc", dir / "labs/bob/link.mrc");
    fs::create_directory_symlink("../ada", dir / "labs/bob/folder");
    Configure("bob", [&](api::Account& account) { account.add_roots(dir / "labs/bob"); });
  }

  Profile ProfileOf(const std::string& account) const {
    return endpoint->ProfileWith(
        facility->accounts->IssueToken(account, Accounts::Kind::kIssued).value());
  }

  static absl::Status Read(const Connection& caller, api::ReadRequest grant,
                           const std::string& bytes) {
    grant.set_sha256(Sha256Of(bytes));
    grant.set_size(bytes.size());
    return caller.Read(grant, [](std::string_view) { return absl::OkStatus(); });
  }

  static api::JobRequest OnServer(const std::string& path) {
    api::JobRequest request;
    request.add_inputs()->set_name("table");
    request.mutable_inputs(0)->mutable_on_server()->set_path(path);
    return request;
  }

  // The job of bob's, once its table on the server has named this file.
  api::JobStatus Refer(const std::string& name) const {
    const int64_t job = bob.Submit(OnServer(dir / "labs/bob/table")).value();
    api::Completion needy;
    needy.set_lease(Claim().id());
    needy.mutable_missing()->set_table("table");
    needy.mutable_missing()->add_references()->set_name(name);
    EXPECT_TRUE(worker.Complete(needy).ok());
    return StatusOf(job);
  }

  const Certificate certificate = OwnCertificate(dir / "state", "127.0.0.1").value();
  const Address loopback = {.host = "127.0.0.1"};
  const std::unique_ptr<Endpoint> endpoint =
      Endpoint::Listen({.shared = loopback,
                        .certificate = certificate,
                        .advertised = loopback,
                        .trust = {.certificate = certificate.chain, .server_name = kOwnServerName}},
                       *facility)
          .value();
  const Connection bob{ProfileOf("bob")};
  const Connection worker{ProfileOf("worker")};
};

TEST_F(Isolation, AnothersJobDoesNotExist) {
  const int64_t job = Submit();
  const api::Lease running = Claim();
  int64_t seen = 0;
  api::SupplyRequest supply;
  supply.set_job(job);
  for (const absl::Status& status :
       {bob.Get(job).status(), bob.Watch(job, seen, [](auto&) { return true; }).status(),
        bob.ReadLog(job, 0).status(), bob.Supply(supply), bob.Prioritize(job, 1), bob.Cancel(job),
        bob.Retry(job), bob.Delete(job)}) {
    EXPECT_EQ(status, absl::NotFoundError("there is no job 1"));
  }
  EXPECT_THAT(SubmitReader("bob", job).status().ToString(), HasSubstr("you have no job 1"));
  api::JobFilter filter;
  EXPECT_EQ(bob.List(filter)->jobs_size(), 0);
  filter.set_all_users(true);
  EXPECT_TRUE(absl::IsPermissionDenied(bob.List(filter).status()));
  const api::WorkerStatus busy = bob.ListWorkers()->workers(0);
  EXPECT_TRUE(busy.busy() && !busy.has_job());
  EXPECT_EQ(bob.ListAccounts()->accounts_size(), 1);
  EXPECT_TRUE(Beat(running).ok());
}

TEST_F(Isolation, ADigestReachesNothingOfAnothers) {
  const int64_t hers = Submit("ada", "secret");
  const api::JobRequest same = Request("ada", "secret");
  ASSERT_TRUE(Complete(Claim(), Result("made")).ok());
  EXPECT_THAT(bob.Submit(same).status().ToString(), HasSubstr("no such upload"));
  api::Uploads offer;
  offer.add_uploads()->set_sha256(Sha256Of("secret"));
  offer.mutable_uploads(0)->set_size(6);
  EXPECT_EQ(bob.Prepare(offer)->uploads_size(), 1);

  const int64_t his = Submit("bob", "own");
  api::ReadRequest grant;
  for (const int64_t job : {hers, his}) {
    grant.set_job(job);
    EXPECT_FALSE(Read(bob, grant, "secret").ok() || Read(bob, grant, "made").ok());
  }
  EXPECT_TRUE(Read(bob, grant, "own").ok());
  // With the same bytes of his own, he is not given her outcome.
  EXPECT_EQ(StatusOf(Submit("bob", "secret")).state(), api::JobStatus::RUNNING);
}

TEST_F(Isolation, ALeaseReachesOnlyItsTasksBlobs) {
  const int64_t job = Submit();
  api::ReadRequest grant;
  grant.set_lease(Claim().id());
  Submit("ada", "another job's");
  Submit("bob", "secret");
  EXPECT_TRUE(Read(worker, grant, "rows").ok());
  EXPECT_FALSE(Read(worker, grant, "secret").ok() || Read(worker, grant, "another job's").ok());
  EXPECT_FALSE(Read(bob, grant, "rows").ok());
  ASSERT_TRUE(queue->Cancel(User("ada"), job).ok());
  EXPECT_TRUE(absl::IsAborted(Read(worker, grant, "rows")));
}

TEST_F(Isolation, APathReachesOnlyGrantedRoots) {
  for (const std::string path :
       {"labs/ada/secret.mrc", "labs/bob/../ada/secret.mrc", "labs/bob/link.mrc",
        "labs/bob/folder/secret.mrc", "labs/bobby/secret.mrc", "state/key.pem",
        "labs/ada/no such file"}) {
    api::JobRequest in_place;
    in_place.add_inputs()->mutable_in_place()->set_path(dir / path);
    for (const api::JobRequest& request : {in_place, OnServer(dir / path)}) {
      EXPECT_THAT(bob.Submit(request).status().ToString(), HasSubstr("the server has no file"));
    }
    EXPECT_THAT(Refer(dir / path).error().message(), HasSubstr("cannot find"));
  }
  for (const char* name :
       {"link.mrc", "../ada/secret.mrc", "ada/secret.mrc", "folder/secret.mrc"}) {
    EXPECT_THAT(Refer(name).error().message(), HasSubstr("cannot find"));
  }
  api::JobRequest beside = OnServer(dir / "labs/bob/table");
  beside.mutable_inputs(0)->mutable_on_server()->add_beside("../ada/secret.mrc");
  ASSERT_TRUE(bob.Submit(beside).ok());
  EXPECT_EQ(worker.ListInputs(Claim().id())->files_size(), 1);

  EXPECT_FALSE(Refer("bob/own.mrc").has_error());
  const std::string lease = Claim().id();
  EXPECT_EQ(worker.ListInputs(lease)->files(1).in_place().path(), dir / "labs/bob/own.mrc");
  api::AccountChange change;
  change.mutable_account()->set_name("bob");
  change.add_withdrawn_roots(dir / "labs/bob");
  ASSERT_TRUE(facility->accounts->Put(change).ok());
  EXPECT_THAT(worker.ListInputs(lease).status().ToString(), HasSubstr("no longer granted"));
  change.clear_withdrawn_roots();
  change.mutable_account()->add_roots(dir.path());
  EXPECT_THAT(facility->accounts->Put(change).status().ToString(), HasSubstr("the server's state"));
}

TEST_F(Isolation, RolesAreSeparate) {
  const Connection admin(ProfileOf("admin"));
  api::TokenRequest token;
  token.set_account("admin");
  for (const absl::Status& status :
       {bob.Claim(Worker("w")).status(), admin.Claim(Worker("w")).status(),
        worker.Submit({}).status(), worker.List({}).status(), worker.Prepare({}).status(),
        worker.IssueToken(token).status(), bob.IssueToken(token).status(),
        bob.Revoke(token).status(), bob.PutAccount({}).status(), bob.Drain({}).status(),
        bob.Backup({})}) {
    EXPECT_TRUE(absl::IsPermissionDenied(status)) << status;
  }
  api::AccountChange change;
  change.mutable_account()->set_name("../ada");
  EXPECT_TRUE(absl::IsInvalidArgument(admin.PutAccount(change).status()));
}

TEST_F(Isolation, ATokenIsStoredHashedAndCanBeRevoked) {
  const Profile profile = ProfileOf("ada");
  const std::string stored = dir.Read("state/queue.sqlite") + dir.Read("state/queue.sqlite-wal");
  EXPECT_EQ(stored.find(profile.token), std::string::npos);
  EXPECT_NE(stored.find(Sha256Of(profile.token)), std::string::npos);

  const Connection ada(profile);
  api::TokenRequest revoke;
  revoke.set_account("ada");
  int64_t seen = 0;
  const auto revoke_midway = [&](auto&) { return facility->accounts->Revoke(revoke).ok(); };
  EXPECT_FALSE(ada.Watch(Submit(), seen, revoke_midway).ok());
  EXPECT_TRUE(absl::IsUnauthenticated(ada.List({}).status()));
  EXPECT_TRUE(bob.List({}).ok());
}

TEST_F(Isolation, AClientTalksOnlyToItsOwnServer) {
  Profile profile = ProfileOf("ada");
  profile.certificate = OwnCertificate(dir / "labs", "127.0.0.1")->chain;
  EXPECT_THAT(Connection(profile).List({}).status().ToString(), HasSubstr("the certificate"));
}

TEST_F(Isolation, MessagesAndTextsAreLimited) {
  api::JobRequest request;
  request.set_label("two\nlines");
  EXPECT_TRUE(absl::IsInvalidArgument(bob.Submit(request).status()));
  request.set_label(std::string(kMaxMessageBytes, 'a'));
  EXPECT_TRUE(absl::IsResourceExhausted(bob.Submit(request).status()));
}

TEST_F(Isolation, AnUploadGoesOnFromWhereItBroke) {
  const std::string bytes = std::string(kChunkBytes, 'a') + std::string(kChunkBytes + 5, 'b');
  api::Uploads offer;
  offer.add_uploads()->set_sha256(Sha256Of(bytes));
  offer.mutable_uploads(0)->set_size(bytes.size());
  const auto up_to = [&](int64_t end) {
    return [&, end](int64_t offset, const ChunkSink& sink) {
      return sink(bytes.substr(offset, end - offset));
    };
  };
  for (const bool spoilt : {false, true}) {
    EXPECT_FALSE(bob.Upload(offer.uploads(0), up_to(kChunkBytes + 1)).ok());
    const api::Upload rest = bob.Prepare(offer)->uploads(0);
    EXPECT_EQ(rest.offset(), kChunkBytes + 1);
    if (spoilt)
      dir.Write("state/blobs/bob/" + rest.sha256() + ".part", std::string(rest.offset(), 0));
    EXPECT_EQ(bob.Upload(rest, up_to(bytes.size())), absl::OkStatus());
    EXPECT_EQ(bob.Prepare(offer)->uploads_size(), 0);
    EXPECT_TRUE(dir.Read("state/blobs/bob/" + rest.sha256()) == bytes);
    facility->store->Discard({"bob", rest.sha256()});
  }
}

TEST_F(Isolation, TheWebPageTakesTheSameTokens) {
  Submit();
  ASSERT_TRUE(Complete(Claim(), Result("<p>hers", "report.html")).ok());
  const auto web = WebServer::Listen(loopback, certificate, *facility).value();
  const auto get = [&](const std::string& account, const std::string& path) {
    httplib::SSLClient browser(loopback.host, web->port());
    browser.set_ca_cert_path(certificate.chain_file);
    if (!account.empty()) browser.set_basic_auth("anyone", ProfileOf(account).token);
    const httplib::Result result = browser.Get(path);
    return result ? *result : httplib::Response();
  };
  for (const char* path : {"/", "/metrics", "/status.json", "/jobs/1/report.html"}) {
    EXPECT_EQ(get("", path).status, 401);
    EXPECT_EQ(get("worker", path).status, 403);
  }
  EXPECT_EQ(get("bob", "/jobs/1/report.html").status, 404);
  EXPECT_THAT(get("bob", "/status.json").body, Not(HasSubstr(R"("ada")")));
  EXPECT_THAT(get("ada", "/status.json").body, HasSubstr(R"("state":"succeeded")"));
  const httplib::Response report = get("ada", "/jobs/1/report.html");
  EXPECT_EQ(report.body, "<p>hers");
  EXPECT_THAT(report.get_header_value("Content-Security-Policy"), HasSubstr("sandbox"));
  EXPECT_THAT(get("bob", "/metrics").body,
              HasSubstr("\nthaw_jobs_ended_total{state=\"succeeded\"} 1\n"));
}

}  // namespace
}  // namespace thaw::server
